# Task: the program "total" fails. Load orders.csv into the database, so that it works.
FROM debian:12
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client-15
ENV PGHOST=db PGUSER=postgres
WORKDIR /app
COPY orders.csv ./
COPY --chmod=755 <<'END' /usr/local/bin/total
#!/bin/sh
# Prints what a customer has spent, in cents.
echo "SELECT sum(cents) FROM orders WHERE customer = :'name'" | psql -At -v ON_ERROR_STOP=1 -v name="$1"
END
