package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/sandbox/sandbox"
)

func init() { suites["network"] = benchNetwork }

// benchNetwork compares pgbench across a private network with pgbench beside its server, in
// a sandbox that is on no network. The queries only read, so that the network's share is largest.
func benchNetwork() error {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pgbench")
	if len(found) == 0 {
		return errors.New("PostgreSQL is not installed")
	}
	path := sandbox.WithEnv("PATH=" + filepath.Dir(found[0]) + ":/usr/bin:/bin")
	f, n := new(fixtures), sandbox.NewNetwork()
	defer f.close()
	server := func(opts ...sandbox.Option) *sandbox.Session {
		s := f.session(append(opts, path)...)
		if f.err == nil {
			var res *sandbox.Result
			res, f.err = s.Run(context.Background(), sandbox.Shell(`initdb -N -A trust ~/data &&
				pg_ctl -D ~/data -l ~/log -o '-k /tmp' -w start && pgbench -qi -h localhost postgres`))
			if f.err == nil && res.Err() != nil {
				f.err = fmt.Errorf("start PostgreSQL: %w\n%s", res.Err(), res.Stderr)
			}
		}
		return s
	}
	alone := server()
	server(sandbox.WithNetwork(n, "db", 5432))
	app := f.session(sandbox.WithNetwork(n, "app"), path)
	for _, clients := range []int{1, 4} {
		const queries = 4000
		load := func(where string, s *sandbox.Session, host string) contender {
			return running(fmt.Sprintf("%d queries, %d at a time, %s", queries, clients, where), s,
				sandbox.Shell(fmt.Sprintf("pgbench -nS -c %d -t %d -h %s postgres", clients, queries/clients, host)))
		}
		local, across := load("local", alone, "127.0.0.1"), load("across", app, "db")
		t, err := f.race(7, local, across)
		if err != nil {
			return err
		}
		t.throughput(across.name, local.name, 0.6)
	}
	_, err := f.race(41, f.fresh("a fresh Run"), f.fresh("a fresh Run that joins a server", sandbox.WithNetwork(n, "client")))
	return err
}
