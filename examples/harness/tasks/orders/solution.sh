set -e
until pg_isready --quiet; do sleep 0.1; done
psql -c 'CREATE TABLE orders (customer text, cents integer)' -c '\copy orders FROM orders.csv CSV HEADER'
