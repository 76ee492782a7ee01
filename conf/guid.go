package conf

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/verbena-rdma/verbena/core/ib"
)

// guidSpellings are the ways that RDMA tools print a GUID. Only after 0x may
// leading zeros be left out, so that a MAC address or a decimal number is not
// taken for one.
var guidSpellings = regexp.MustCompile(`^(?:` + strings.Join([]string{
	`0[xX][[:xdigit:]]{1,16}`,
	`[[:xdigit:]]{16}`,
	`[[:xdigit:]]{4}(?:[:.-][[:xdigit:]]{4}){3}`,
	`[[:xdigit:]]{2}(?:[:-][[:xdigit:]]{2}){7}`,
}, "|") + `)$`)

var guidPunctuation = strings.NewReplacer("0x", "", "0X", "", ":", "", "-", "", ".", "")

func parseGUID(text string) (ib.GUID, bool) {
	if !guidSpellings.MatchString(text) {
		return 0, false
	}
	guid, err := strconv.ParseUint(guidPunctuation.Replace(text), 16, 64)
	return ib.GUID(guid), err == nil
}

// deriveGUID must give the same answer in every release: peers remember a
// device by its GUID.
func deriveGUID(name string, first netip.Addr) ib.GUID {
	const groupBit, localBit = 0x01, 0x02 // Of an EUI-64's first byte.
	address := first.As16()
	sum := sha256.Sum256(append(address[:], name...))
	sum[0] = sum[0]&^groupBit | localBit
	return ib.GUID(binary.BigEndian.Uint64(sum[:]))
}
