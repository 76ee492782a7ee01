// Package builtin builds Verbena's own drivers into a program, as a driver
// package does for database/sql:
//
//	import _ "github.com/verbena-rdma/verbena/drivers/builtin"
//
// A program that starts a stack then needs no installed verbena binary. Each
// driver runs as a second copy of the program, in which main does not run.
package builtin

import (
	"github.com/verbena-rdma/verbena/drivers/hfi1"
	"github.com/verbena-rdma/verbena/drivers/mlx"
	"github.com/verbena-rdma/verbena/drivers/roce"
	"github.com/verbena-rdma/verbena/drivers/umad"
	"github.com/verbena-rdma/verbena/plugins"
)

func init() {
	plugins.Register("hfi1", hfi1.New)
	plugins.Register("mlx", mlx.New)
	plugins.Register("roce", roce.New)
	plugins.Register("umad", umad.New)
}
