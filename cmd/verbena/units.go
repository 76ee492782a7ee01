package main

import (
	"errors"
	"strconv"
	"time"

	"github.com/verbena-rdma/verbena/core/human"
)

// These flags take the spellings that a configuration file does.

type durationFlag time.Duration

// timeFlag returns a flag that sets variable, which starts at its default.
func timeFlag(variable *time.Duration, initial time.Duration) *durationFlag {
	*variable = initial
	return (*durationFlag)(variable)
}

func (d *durationFlag) Type() string { return "time" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return "" // Then the help gives no default.
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	value, ok := human.Duration(text)
	if !ok || value <= 0 {
		return errors.New("write a time with its unit, such as 500ms or 2s")
	}
	*d = durationFlag(value)
	return nil
}

type sizeFlag uint64

func (s *sizeFlag) Type() string   { return "bytes" }
func (s *sizeFlag) String() string { return strconv.FormatUint(uint64(*s), 10) }

func (s *sizeFlag) Set(text string) error {
	value, ok := human.Size(text)
	if !ok {
		return errors.New("write a number of bytes, such as 4096 or 64K")
	}
	*s = sizeFlag(value)
	return nil
}
