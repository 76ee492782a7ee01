package stack

import (
	"path/filepath"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/access"
	"github.com/verbena-rdma/verbena/actors/internal/rundir"
	"github.com/verbena-rdma/verbena/conf"
)

// admitOthers sets the policy, and makes a place for the files that other users need.
func (s *Stack) admitOthers(config *conf.Config) (err error) {
	group := config.Access.Group
	s.access, err = access.New(group)
	if err != nil {
		return &conf.Error{Source: config.Source, Key: "access: group", Problem: err.Error(), Remedy: "create it, or give its number"}
	}
	if !s.access.AdmitsOthers() {
		return nil
	}
	if err := s.dir.Share(); err != nil {
		s.log.Warn("a program that changes user will lose its devices", zap.Error(err))
	}
	if group != "" && s.options.Socket != "" && !rundir.Passable(filepath.Dir(s.Socket())) {
		s.log.Warn("not every user can enter the socket's directory; unless the group can, choose another", zap.String("socket", s.Socket()))
	}
	return nil
}
