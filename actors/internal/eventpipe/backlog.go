package eventpipe

import "container/list"

// backlog holds, in order, the records that are not in the socket.
type backlog struct {
	// order holds *heldRecord.
	order     list.List
	bySubject map[Subject]map[*list.Element]struct{}
}

type heldRecord struct {
	record  []byte
	subject Subject
}

func (b *backlog) add(record []byte, subjectOf func([]byte) Subject) {
	b.index(b.order.PushBack(&heldRecord{record: record}), subjectOf)
}

func (b *backlog) addFirst(record []byte, subjectOf func([]byte) Subject) {
	b.index(b.order.PushFront(&heldRecord{record: record}), subjectOf)
}

func (b *backlog) index(e *list.Element, subjectOf func([]byte) Subject) {
	if subjectOf == nil {
		return
	}
	held := e.Value.(*heldRecord)
	held.subject = subjectOf(held.record)
	if b.bySubject == nil {
		b.bySubject = map[Subject]map[*list.Element]struct{}{}
	}
	if b.bySubject[held.subject] == nil {
		b.bySubject[held.subject] = map[*list.Element]struct{}{}
	}
	b.bySubject[held.subject][e] = struct{}{}
}

func (b *backlog) first() []byte { return b.order.Front().Value.(*heldRecord).record }

func (b *backlog) removeFirst() {
	e := b.order.Front()
	subject := b.order.Remove(e).(*heldRecord).subject
	if delete(b.bySubject[subject], e); len(b.bySubject[subject]) == 0 {
		delete(b.bySubject, subject)
	}
}

// remove returns how many records were about the subject.
func (b *backlog) remove(about Subject) int {
	count := len(b.bySubject[about])
	for e := range b.bySubject[about] {
		b.order.Remove(e)
	}
	delete(b.bySubject, about)
	return count
}
