package cm_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// FuzzReceive feeds arbitrary MADs, local calls and time to a node that has an
// id in some state. Each MAD in the input is followed by a byte that picks a
// call and the time that passes.
func FuzzReceive(f *testing.F) {
	for i, s := range situations {
		w, e := s.reach(f)
		messages, _ := w.messagesFor(e)
		inputs := []mad.MAD{w.history[0].MAD}
		for _, name := range slices.Sorted(maps.Keys(messages)) {
			inputs = append(inputs, mad.Encode(messages[name]))
		}
		for n, m := range inputs {
			f.Add(uint8(i), n%2 == 0, slices.Concat(m[:], []byte{byte(n)}, m[:], []byte{byte(16 * n)}))
		}
	}

	f.Fuzz(func(t *testing.T, state uint8, roce bool, input []byte) {
		s := situations[int(state)%len(situations)]
		w := newWorld(t, ib.LinkInfiniBand)
		if roce && !strings.Contains(s.script, "lap") {
			w = newWorld(t, ib.LinkEthernet)
		}
		w.run(s.script)
		n := w.id(s.id).node
		_, from := w.messagesFor(w.id(s.id))

		for chunk := range slices.Chunk(input[:min(len(input), 16*(mad.Len+1))], mad.Len+1) {
			var m mad.MAD
			copy(m[:], chunk)
			w.apply(n, n.table.Receive(from, &m, n, nil))
			choice := int(chunk[len(chunk)-1])
			w.call(w.ids[choice%len(w.ids)], command{verb: localCalls[choice%len(localCalls)]})
			w.settle()
			w.advance(time.Duration(choice/16) * time.Second)
			if err := n.table.CheckIndexes(); err != nil {
				t.Fatalf("%v\n%s", err, &w.transcript)
			}
		}

		// Whatever a peer asked for, every timer runs out.
		w.advance(1000 * time.Hour)
		for _, e := range slices.Clone(w.ids) {
			if _, running := e.Deadline(); running {
				t.Fatalf("%v still waits in %v\n%s", e, e.State(), &w.transcript)
			}
			w.call(e, command{verb: "destroy"})
		}
		for _, n := range w.nodes {
			if !n.table.Empty() {
				t.Fatalf("%s's Table is not empty\n%s", n.name, &w.transcript)
			}
		}
	})
}
