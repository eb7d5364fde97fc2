# Task: let root log in as the user deploy over SSH, with a key.
FROM debian:12
RUN apt-get update && apt-get install -y --no-install-recommends openssh-server
RUN useradd --create-home --password '*' deploy
