package oci_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func ExampleOpen() {
	ctx := context.Background()
	img, err := oci.Open(ctx, "python:3.13-slim")
	if err != nil {
		log.Fatal(err)
	}
	sb, err := sandbox.New(sandbox.WithOverlay(img))
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Close()

	res, err := sb.Run(ctx, sandbox.Command("python3", "--version"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", res.Stdout)
}

func ExamplePrune() {
	removed, err := oci.Prune(context.Background(), 30*24*time.Hour)
	if err != nil {
		log.Fatal(err)
	}
	for _, info := range removed {
		fmt.Println(info.Refs, info.Size)
	}
}
