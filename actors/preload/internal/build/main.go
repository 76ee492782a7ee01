// Command build compiles the preload library for `make build`, with every
// warning an error.
package main

import (
	"log"
	"os"

	"github.com/verbena-rdma/verbena/actors/preload"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: build OUTPUT")
	}
	if err := preload.Compile(os.Args[1], "-Wall", "-Wextra", "-Werror"); err != nil {
		log.Fatal(err)
	}
}
