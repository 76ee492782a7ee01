package top

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Escape sequences that every terminal in use knows.
const (
	enter     = "\x1b[?1049h\x1b[?25l\x1b[?7l" // The other screen, no cursor, no wrapping.
	leave     = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	home      = "\x1b[H"
	clearLine = "\x1b[K"
	clearRest = "\x1b[J"
)

// Screen is a terminal that has been taken over.
type Screen struct {
	out, in *os.File
	// modes are the input's own, or nil if it is no terminal.
	modes *unix.Termios
}

// OpenScreen returns nil if out is no terminal. It calls quit when q is typed.
func OpenScreen(in, out *os.File, quit func()) *Screen {
	if _, err := unix.IoctlGetTermios(int(out.Fd()), unix.TCGETS); err != nil || os.Getenv("TERM") == "dumb" {
		return nil
	}
	s := &Screen{out: out, in: in}
	if modes, err := unix.IoctlGetTermios(int(in.Fd()), unix.TCGETS); err == nil {
		s.modes = new(*modes)
		modes.Lflag &^= unix.ICANON | unix.ECHO
		modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
		_ = unix.IoctlSetTermios(int(in.Fd()), unix.TCSETS, modes) // Then q needs Enter.
		go func() {
			defer quit()
			for key := make([]byte, 1); key[0] != 'q'; {
				if _, err := in.Read(key); err != nil {
					return
				}
			}
		}()
	}
	fmt.Fprint(out, enter)
	return s
}

// Height returns the number of lines that the screen has now.
func (s *Screen) Height() int {
	if size, err := unix.IoctlGetWinsize(int(s.out.Fd()), unix.TIOCGWINSZ); err == nil && size.Row > 0 {
		return int(size.Row)
	}
	return 24
}

// Draw writes over what was there, since clearing first would flicker.
func (s *Screen) Draw(lines []string) error {
	_, err := fmt.Fprint(s.out, home+strings.Join(lines, clearLine+"\n")+clearRest)
	return err
}

// Close gives the terminal back as it was.
func (s *Screen) Close() {
	fmt.Fprint(s.out, leave)
	if s.modes != nil {
		_ = unix.IoctlSetTermios(int(s.in.Fd()), unix.TCSETS, s.modes) // It may have hung up.
	}
}
