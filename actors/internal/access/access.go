// Package access decides what a user may do with a stack.
package access

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Rights is how much a client may do.
type Rights uint8

// Each includes the one before it.
const (
	// Devices allows using the devices and watching the stack.
	Devices Rights = iota + 1
	// Everything allows killing, faults and reloading too.
	Everything
)

// GroupID is a group's number.
type GroupID uint32

// Peer is the user behind a connection.
type Peer struct {
	UID    int
	Groups []GroupID
}

// IsOwner reports whether p is the stack's own user.
func (p Peer) IsOwner() bool { return p.UID == os.Geteuid() }

// Policy admits the stack's user, a group, and whoever has one of its keys. A
// key is given to a client that has been admitted, for the programs that it
// starts. The zero value admits only the stack's user.
type Policy struct {
	group *GroupID
	keys  map[Rights]string
}

// New returns the policy of a stack that admits a group, given by name or
// number, or with "" none.
func New(group string) (p Policy, err error) {
	if group != "" {
		p.group, err = lookUpGroup(group)
		if err != nil {
			return Policy{}, err
		}
	}
	if p.group != nil || canChangeUser() {
		p.keys = map[Rights]string{Devices: rand.Text(), Everything: rand.Text()}
	}
	return p, nil
}

func lookUpGroup(name string) (*GroupID, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	number, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("/etc/group has no group %q", name)
	}
	return new(GroupID(number)), nil
}

// canChangeUser reports whether the programs of this user can become another.
func canChangeUser() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return os.Geteuid() == 0 || err == nil && sets[0].Permitted&(1<<unix.CAP_SETUID) != 0
}

// AdmitsOthers reports whether any other user can be admitted, and so must be
// able to reach the stack's files.
func (p Policy) AdmitsOthers() bool { return p.keys != nil }

// Key returns the key to some rights, or "" if no other user can be admitted.
func (p Policy) Key(r Rights) string { return p.keys[r] }

// Admit returns the rights of a peer that has shown a key, which may be empty.
func (p Policy) Admit(peer Peer, key []byte) (Rights, error) {
	opens := func(r Rights) bool { return p.keys != nil && subtle.ConstantTimeCompare(key, []byte(p.keys[r])) == 1 }
	switch {
	case peer.IsOwner(), opens(Everything):
		return Everything, nil
	case opens(Devices), p.group != nil && slices.Contains(peer.Groups, *p.group):
		return Devices, nil
	}
	remedy := "have its user start this program with `verbena run`, or admit a group under [access] in its file"
	if p.group != nil {
		remedy = fmt.Sprintf("join group %d, which it admits", *p.group)
	}
	return 0, fmt.Errorf("the stack belongs to user %d, not %d; %s: %w", os.Geteuid(), peer.UID, remedy, syscall.EACCES)
}
