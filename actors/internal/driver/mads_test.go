package driver

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/mad"
)

func TestOnlyWhatIsHarmlessTwiceGoesToASuccessor(t *testing.T) {
	for message, want := range map[mad.Attribute]bool{
		mad.AttrREQ: true, mad.AttrREP: true, mad.AttrRTU: true, mad.AttrDREQ: true, mad.AttrLAP: false, mad.AttrSIDRREQ: false,
	} {
		if repeatable(new(mad.Encode(mad.New(message)))) != want {
			t.Errorf("%v: want %v", message, want)
		}
	}
	if vendors := (mad.MAD{mad.BaseVersion, 0x30}); repeatable(&vendors) {
		t.Error("a program's own MAD would be sent twice")
	}
}
