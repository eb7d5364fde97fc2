set -ex
until pg_isready --quiet; do sleep 0.1; done
test "$(total north)" = 1349
test "$(total south)" = 400
