# Task: let the user dev, and not the user guest, run any command as root with sudo.
FROM debian:12
RUN apt-get update && apt-get install -y --no-install-recommends sudo
RUN useradd --create-home dev && useradd --create-home guest
