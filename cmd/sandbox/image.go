package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func init() {
	register(command{name: "image pull", args: "REF...", summary: "Fetch or unpack images into the store, and print their directories", setup: imagePull})
	register(command{name: "image list", summary: "List the stored images", setup: imageList})
	register(command{name: "image prune", summary: "Remove the stored images that are not in use", setup: imagePrune})
}

func storeFlag(flags *pflag.FlagSet) *string {
	var dir string
	pathVar(flags, &dir, "store", "keep images in `DIR` (default: sandbox/images in your cache directory)")
	return &dir
}

// openImage is oci.Open with a progress bar.
func openImage(ctx context.Context, ref string, opts ...oci.Option) (rootfs.Image, error) {
	if err := pathname.ExpandHome(&ref); err != nil {
		return rootfs.Image{}, err
	}
	bar := newProgress(ref)
	defer bar.finish()
	return oci.Open(ctx, ref, append(opts, oci.WithProgress(func(at oci.Progress) { bar.set(at.Done, at.Total) }))...)
}

func imagePull(flags *pflag.FlagSet) action {
	store := storeFlag(flags)
	platform := flags.String("platform", "", "use the image for the platform `linux/ARCH` (default: this machine's)")
	return func(ctx context.Context, refs []string) error {
		if len(refs) == 0 {
			return errors.New("no image: use `sandbox image pull REF`")
		}
		ctx, stop := interruptible(ctx)
		defer stop()
		for _, ref := range refs {
			img, err := openImage(ctx, ref, oci.WithStore(*store), oci.WithPlatform(*platform), oci.WithPull(oci.PullAlways))
			if err != nil {
				return err
			}
			fmt.Println(img)
		}
		return nil
	}
}

func imageList(flags *pflag.FlagSet) action {
	store := storeFlag(flags)
	asJSON := flags.Bool("json", false, "print a JSON array")
	return func(ctx context.Context, _ []string) error {
		images, err := oci.List(ctx, oci.WithStore(*store))
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(append([]oci.Info{}, images...))
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "DIGEST\tSIZE\tLAST USED\tNAMES")
		for _, img := range images {
			used := strings.ToLower(units.HumanDuration(time.Since(img.LastUsed))) + " ago"
			if img.InUse {
				used = "in use"
			}
			fmt.Fprintf(table, "%.19s\t%s\t%s\t%s\n", img.Digest, units.BytesSize(float64(img.Size)), used, shellWords(img.Refs))
		}
		return table.Flush()
	}
}

func imagePrune(flags *pflag.FlagSet) action {
	store := storeFlag(flags)
	unusedFor := flags.String("unused-for", "0s", "keep images used within `DURATION`, such as 168h")
	asJSON := flags.Bool("json", false, "print the removed images as a JSON array")
	return func(ctx context.Context, _ []string) error {
		var age policy.Duration
		if err := age.UnmarshalText([]byte(*unusedFor)); err != nil {
			return fmt.Errorf("--unused-for: %w", err)
		}
		ctx, stop := interruptible(ctx)
		defer stop()
		before := storeSize(*store)
		removed, err := oci.Prune(ctx, time.Duration(age), oci.WithStore(*store))
		if *asJSON {
			return errors.Join(err, printJSON(append([]oci.Info{}, removed...)))
		}
		for _, img := range removed {
			fmt.Printf("removed %.19s %s\n", img.Digest, shellWords(img.Refs))
		}
		fmt.Println("freed", units.BytesSize(float64(max(before-storeSize(*store), 0))))
		return err
	}
}

// storeSize is not the sum of the images' sizes, since those share layers.
func storeSize(dir string) int64 {
	store, err := image.OpenStore(dir, false)
	if err != nil {
		return 0 // the prune reports it
	}
	return store.Size()
}
