FROM debian:12
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postgresql-15
# Only the task's own sandboxes can reach this server, so it asks for no password.
RUN <<'END'
set -e
pg_conftool set listen_addresses '*'
echo 'host all all all trust' >/etc/postgresql/15/main/pg_hba.conf
END
USER postgres
EXPOSE 5432
CMD ["pg_ctlcluster", "--foreground", "15", "main", "start"]
