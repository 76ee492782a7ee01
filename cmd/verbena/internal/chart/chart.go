// Package chart draws a timeline as sequence charts, in one page that needs no other file.
package chart

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/human"
)

//go:embed chart.html
var source string

// A page with more connections than this shows only those that have a mark, until the reader opens others.
const fewConnections = 4

const mostSharedFaults = 32

type page struct {
	Title       string
	Connections []*connection
	Marked      int
	// Others are the entries that belong to no connection.
	Others []row
}

// side is that of the end which asks, or of the one which answers.
type side int

const (
	client side = iota
	server
)

type connection struct {
	Number int
	Ends   [2]end
	Port   uint16
	Rows   []row
	Marks  int
	Open   bool
}

type end struct{ Path, Address, Program string }

// shape is a row's class in the page.
type shape string

const (
	arrow shape = "arrow"
	lost  shape = "lost"
	state shape = "state"
	note  shape = "note"
	fault shape = "fault"
	wrong shape = "error"
	// across is a fault on a device or a port that the connection uses.
	across shape = "across"
)

type row struct {
	// Time is in milliseconds from the first entry.
	Time         float64
	Shape        shape
	Side         side
	Text, Detail string
	Path, Owner  string
}

// Write draws the entries, which are in order.
func Write(out io.Writer, title string, events []abi.Event) error {
	d := drawing{page: page{Title: human.Printable(title)}, places: map[string]place{}, requests: map[string]*connection{}, flying: map[message]flight{}}
	if len(events) > 0 {
		d.origin = events[0].Time
	}
	for i := range events {
		d.add(&events[i])
	}
	d.finish()
	return template.Must(template.New("").Parse(source)).Execute(out, d.page)
}

type drawing struct {
	page
	origin time.Time
	// places are by the path of a cm_id, and requests by the transaction that began a connection.
	places   map[string]place
	requests map[string]*connection
	// flying has the last of each message that has been sent, until it arrives.
	flying map[message]flight
}

type place struct {
	*connection
	side side
}

type message struct{ what, transaction string }

type flight struct {
	place
	row int
}

// placeOf returns a place with no connection for an entry that belongs to none.
func (d *drawing) placeOf(e *abi.Event) place {
	path := cmp.Or(e.Conn, e.Path)
	p, known := d.places[path]
	switch isRequest := e.What == "REQ" || e.What == "SIDR_REQ"; {
	case known || e.Transaction == "" && !strings.Contains(path, "/cm/"):
		return p
	case e.Kind == abi.EventReceived && d.flying[message{e.What, e.Transaction}].connection != nil:
		sender := d.flying[message{e.What, e.Transaction}]
		p = place{sender.connection, server - sender.side}
	case e.Kind == abi.EventSent && !isRequest && d.requests[e.Transaction] != nil:
		p = place{d.requests[e.Transaction], server}
	default:
		p.connection = &connection{Number: len(d.Connections) + 1}
		d.Connections = append(d.Connections, p.connection)
		if e.Kind == abi.EventReceived && isRequest {
			p.side = server
		}
		d.requests[e.Transaction] = p.connection
	}
	// A port stands in for each cm_id that it has not got.
	if strings.Contains(path, "/cm/") {
		d.places[path] = p
	}
	p.Ends[p.side].Path = human.Printable(path)
	return p
}

func (d *drawing) add(e *abi.Event) {
	p := d.placeOf(e)
	r := row{
		Time: e.Time.Sub(d.origin).Seconds() * 1e3, Shape: shapeOf(e.Kind), Side: p.side,
		Text: human.Printable(e.What), Detail: human.Printable(e.Detail), Path: human.Printable(e.Path),
	}
	if p.connection == nil {
		r.Owner = ownerOf(e)
		d.Others = append(d.Others, r)
		return
	}
	own, other := &p.Ends[p.side], &p.Ends[server-p.side]
	own.Program, other.Address = cmp.Or(own.Program, ownerOf(e)), cmp.Or(other.Address, e.Peer)
	p.Port = cmp.Or(p.Port, e.Port)
	switch m := (message{e.What, e.Transaction}); e.Kind {
	case abi.EventSent:
		r.Shape, d.flying[m] = lost, flight{p, len(p.Rows)}
	case abi.EventReceived:
		if sent := d.flying[m]; sent.connection == p.connection && sent.side != p.side {
			p.Rows[sent.row].Shape = arrow
			delete(d.flying, m)
			return
		}
		r.Shape, r.Side = arrow, server-p.side
	case abi.EventState:
		r.Detail = ""
	default:
	}
	p.Rows = append(p.Rows, r)
}

func shapeOf(kind abi.EventKind) shape {
	switch kind {
	case abi.EventState:
		return state
	case abi.EventFault:
		return fault
	case abi.EventFailed, abi.EventTrouble:
		return wrong
	default:
		return note
	}
}

func ownerOf(e *abi.Event) string {
	if e.Program == "" {
		return ""
	}
	return fmt.Sprintf("%s[%d]", human.Printable(e.Program), e.PID)
}

func (d *drawing) finish() {
	faults := slices.DeleteFunc(slices.Clone(d.Others), func(r row) bool { return r.Shape != fault })
	// Each is drawn again in every connection that it has met.
	faults = faults[:min(len(faults), mostSharedFaults)]
	for _, c := range d.Connections {
		for i := range c.Rows {
			// Whether it reached a peer outside the stack is not known here.
			r, isDropped := &c.Rows[i], slices.ContainsFunc(c.Rows[i+1:min(i+3, len(c.Rows))], func(r row) bool { return r.Shape == fault && r.Text == "drop" })
			if r.Shape == lost && c.Ends[server-r.Side].Path == "" && !isDropped {
				r.Shape = arrow
			}
			if r.Shape == lost || r.Shape == fault || r.Shape == wrong {
				c.Marks++
			}
		}
		for _, f := range faults {
			c.addIfMet(f)
		}
		c.Open = c.Marks > 0 || len(d.Connections) <= fewConnections
		if c.Marks > 0 {
			d.Marked++
		}
	}
}

// addIfMet adds a fault that has struck the connection's devices during its life.
func (c *connection) addIfMet(f row) {
	device, _, _ := strings.Cut(f.Path, "/")
	isUsed := device == "driver" || slices.ContainsFunc(c.Ends[:], func(e end) bool { return strings.HasPrefix(e.Path, device+"/") })
	if at := slices.IndexFunc(c.Rows, func(r row) bool { return r.Time > f.Time }); isUsed && at > 0 {
		f.Shape = across
		c.Rows, c.Marks = slices.Insert(c.Rows, at, f), c.Marks+1
	}
}
