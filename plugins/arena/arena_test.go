package arena_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins/arena"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const committerEnv = "ARENA_TEST_COMMITTER"

// row is large, so that a kill is likely to land inside a copy.
type row [512]uint64

func TestMain(m *testing.M) {
	if os.Getenv(committerEnv) != "" {
		commitUntilKilled(os.NewFile(3, "state"))
	}
	m.Run()
}

func newState(t *testing.T) *os.File {
	f := must.Get(fdpass.NewMemory("test", 1<<20))
	t.Cleanup(func() { f.Close() })
	return f
}

func openRows(state *os.File) (*arena.Arena, []row) {
	a := must.Get(arena.Open(state, 1))
	rows := arena.Table[row](a, 8)
	return a, must.Get(rows, a.Recover())
}

// commitUntilKilled adds one to every word of every row, in each commit.
func commitUntilKilled(state *os.File) {
	a, rows := openRows(state)
	parent := os.Getppid()
	for first := true; os.Getppid() == parent; first = false {
		next := rows[0]
		for i := range next {
			next[i]++
		}
		for i := range rows {
			arena.Stage(a, &rows[i], &next)
		}
		if a.Commit(); first {
			fmt.Println()
		}
	}
	os.Exit(1)
}

func TestAKillLeavesWholeCommits(t *testing.T) {
	const minKills, maxKills = 40, 2000
	state := newState(t)
	var last uint64
	// The test shows nothing until some kills have torn the rows.
	for kills, torn := 0, 0; kills < minKills || torn < 3; kills++ {
		if kills == maxKills {
			t.Fatalf("only %d of %d kills fell inside a commit", torn, kills)
		}
		cmd := exec.Command(must.Get(os.Executable()))
		cmd.Env, cmd.ExtraFiles = append(os.Environ(), committerEnv+"=1"), []*os.File{state}
		started := must.Get(cmd.StdoutPipe())
		must.Get(io.ReadFull(must.Get(started, cmd.Start()), make([]byte, 1)))
		time.Sleep(rand.N(time.Millisecond))
		_ = must.Get(cmd, cmd.Process.Kill()).Wait() // It reports the kill.

		a := must.Get(arena.Open(state, 1))
		rows := arena.Table[row](a, 8)
		if rows[0] != rows[7] {
			torn++
		}
		must.Get(a, a.Recover())
		for i := range rows {
			for j, word := range &rows[i] {
				if word != rows[0][0] || word <= last {
					t.Fatalf("word %d of row %d is %d, where the first is %d and was %d", j, i, word, rows[0][0], last)
				}
			}
		}
		last = rows[0][0]
		a.Close()
	}
}

func TestStagedChangesWaitForTheCommit(t *testing.T) {
	state := newState(t)
	a, rows := openRows(state)
	arena.Stage(a, &rows[0][0], new(uint64(1)))
	a.Commit()
	arena.Stage(a, &rows[0][0], new(uint64(2)))
	a.Close()
	a, rows = openRows(state)
	defer a.Close()
	if rows[0][0] != 1 {
		t.Errorf("a successor finds %d", rows[0][0])
	}
	defer func() {
		if recover() == nil {
			t.Error("a variable outside the tables was staged")
		}
	}()
	arena.Stage(a, new(row), new(row))
}

func recoverAs[T any](state *os.File, version uint32, n int) error {
	a := must.Get(arena.Open(state, version))
	defer a.Close()
	arena.Table[T](a, n)
	return a.Recover()
}

func TestAnotherLayoutIsRefused(t *testing.T) {
	type record struct{ A, B uint32 }
	state := newState(t)
	must.Get(state, recoverAs[record](state, 1, 4))
	for what, err := range map[string]error{
		"version": recoverAs[record](state, 2, 4),
		"length":  recoverAs[record](state, 1, 5),
		"order":   recoverAs[struct{ B, A uint32 }](state, 1, 4),
		"type":    recoverAs[struct{ A, B int32 }](state, 1, 4),
	} {
		if !errors.Is(err, arena.ErrLayout) {
			t.Errorf("another %s: %v", what, err)
		}
	}
	if err := recoverAs[record](state, 1, 4); err != nil {
		t.Errorf("the same layout: %v", err)
	}
}

func TestTablesMustBePlainAndFit(t *testing.T) {
	for want, err := range map[string]error{
		"field P: a ptr": recoverAs[struct{ P *int }](newState(t), 1, 1),
		"a string":       recoverAs[[2]string](newState(t), 1, 1),
		"a slice":        recoverAs[[]byte](newState(t), 1, 1),
		"a map":          recoverAs[map[int]int](newState(t), 1, 1),
		"a interface":    recoverAs[error](newState(t), 1, 1),
		"has only":       recoverAs[row](newState(t), 1, 256),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
