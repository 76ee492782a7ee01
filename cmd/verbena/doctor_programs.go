package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/verbena-rdma/verbena/actors/preload"
)

// This file has the doctor's checks of what stock programs need. Go programs
// need none of it.

// load has the dynamic linker load a library, which only it can judge.
func load(ctx context.Context, library string) error {
	shell := exec.CommandContext(ctx, "/bin/sh", "-c", ":")
	shell.Env = append(os.Environ(), "LD_PRELOAD="+library)
	// The linker complains and carries on.
	complaint, err := shell.CombinedOutput()
	if len(complaint) > 0 {
		return errors.New(strings.TrimSpace(string(complaint)))
	}
	return err
}

func (e *examination) checkPreload(ctx context.Context) finding {
	library, err := preload.Library()
	if err != nil {
		return found(broken, err.Error(), "install Verbena from its package, or install a C compiler (on Debian: apt-get install gcc libc6-dev)")
	}
	if _, err := preload.Environ(nil, library, "", ""); err != nil {
		return found(broken, err.Error(), "install Verbena, or set XDG_CACHE_HOME, under another path")
	}
	if err := load(ctx, library); err != nil {
		return found(broken, err.Error(), "remove "+library+" so that it is compiled anew, and keep it off file systems that are mounted noexec")
	}
	e.preloads = true
	return found(healthy, library, "")
}

func (e *examination) checkRDMACore(ctx context.Context) finding {
	const install = "install rdma-core (on Debian: apt-get install ibverbs-providers ibverbs-utils rdmacm-utils)"
	for _, library := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		if load(ctx, library) != nil {
			return found(impaired, library+" is missing, so only Go programs can run", install)
		}
	}
	program := exec.CommandContext(ctx, "ibv_devinfo", "-d", "vb0")
	switch {
	case program.Err != nil:
		return found(impaired, "its libraries are there, but ibv_devinfo is not, to try them with", install)
	case e.session == nil || !e.preloads:
		return found(impaired, "its libraries are there, but could not be tried", "mend what fails above")
	}
	var (
		output []byte
		err    error
	)
	program.Env, err = e.session.Environ(ctx, os.Environ())
	if err == nil {
		output, err = program.CombinedOutput()
	}
	if err != nil || !strings.Contains(string(output), "PORT_ACTIVE") {
		return found(broken, fmt.Sprintf("ibv_devinfo does not find vb0: %.300s", output),
			"install rdma-core's rxe provider (on Debian: apt-get install ibverbs-providers), and the preload library of this version of Verbena")
	}
	return found(healthy, "ibv_devinfo opens vb0 through the rxe provider", "")
}
