package main

import (
	"os"

	"example.test/user/app"
)

func Main() { app.Main() }

func main() {
	if len(os.Args) > 1 {
		if err := os.Remove(os.Args[0]); err != nil {
			panic(err)
		}
	}
	Main()
}
