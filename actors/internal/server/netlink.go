package server

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/nldev"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// netlink answers the messages of a NETLINK_RDMA socket until it is closed.
func (s *Server) netlink(ctx context.Context, c *connection, port nldev.PortID) {
	socket := nldev.Socket{Port: port, Stack: scopedStack{s.Root, c.via}}
	for err := fdpass.Send(c.UnixConn, abi.Append(nil, abi.ReplyHeader{})); err == nil; {
		var (
			packet []byte
			files  []*os.File
		)
		packet, files, err = fdpass.Receive(c.UnixConn, c.buf)
		fdpass.CloseAll(files...)
		for answer := range socket.Answer(ctx, packet) {
			if err = fdpass.Send(c.UnixConn, answer); err != nil {
				break
			}
		}
	}
}

// scopedStack is what netlink shows to the clients of one socket.
type scopedStack struct {
	root node.Ref
	via  listenSocket
}

func (s scopedStack) Files() fs.FS { return os.DirFS(s.via.view) }

func (s scopedStack) Devices(ctx context.Context) ([]abi.Device, error) {
	devices, err := node.Ask(ctx, s.root, func(r node.Reply[[]abi.Device]) node.Message { return &msg.ListDevices{Reply: r} })
	return s.via.scope.Filter(devices), err
}

func (s scopedStack) Resources(ctx context.Context, device abi.DeviceIndex, queryQPs bool) (rows []msg.Resource, err error) {
	for next := []node.Ref{s.root}; len(next) > 0; {
		list, err := node.Ask(ctx, next[0], func(r node.Reply[msg.Resources]) node.Message {
			return &msg.ListResources{Device: device, QueryQPs: queryQPs, Reply: r}
		})
		// One that has stopped meanwhile holds nothing.
		if err != nil && !errors.Is(err, node.ErrStopped) {
			return nil, err
		}
		rows, next = append(rows, list.Rows...), append(next[1:], list.Next...)
	}
	return rows, nil
}

func (s scopedStack) Counters(ctx context.Context, path string) (map[string]uint64, error) {
	var answer abi.Answer
	err := inspect(ctx, s.root, &answer)
	return answer.Counters[path], err
}
