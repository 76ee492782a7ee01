package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

// elsewhere says what runs the lines that are shown without their output, since they build Verbena itself.
var elsewhere = map[string]string{
	"make install PREFIX=~/.local": "cmd/packaging", "make test": ".ci/run",
}

// varying is what differs from run to run: numbers, ids, times and the socket's directory.
var varying = regexp.MustCompile(`/\S*/verbena\.sock|\b(0x)?[0-9a-f]{8,}\b|[0-9]+(\.[0-9]+)?[mµ]?s\b|\d\d:\d\d:[\d.]+|\[\d+\]|==\d+==|\.h:\d+`)

// patternOf matches what a page shows. A line of three dots stands for any lines.
func patternOf(shown string) string {
	var pattern strings.Builder
	for line := range strings.Lines(varying.ReplaceAllString(shown, "N")) {
		if strings.TrimSpace(line) == "..." {
			pattern.WriteString(`(?:.*\n)*`)
		} else {
			pattern.WriteString(`[ \t]*` + strings.Join(strings.Fields(regexp.QuoteMeta(line)), `[ \t]+`) + `[ \t]*\n`)
		}
	}
	return "^" + pattern.String() + "$"
}

func TestTheReadmeAndTheTutorialShowRealOutput(t *testing.T) {
	const separator = "<next>\n"
	for _, page := range []string{"README.md", "docs/tutorial.md"} {
		t.Run(page, func(t *testing.T) {
			var commands, shown []string
			for _, block := range regexp.MustCompile("(?s)```(\\w*)\n(.*?)```").FindAllStringSubmatch(string(must.Get(os.ReadFile("../../"+page))), -1) {
				for line := range strings.Lines(block[2]) {
					command, isCommand := strings.CutPrefix(line, "$ ")
					switch {
					case block[1] != "console":
						if elsewhere[strings.TrimSpace(line)] == "" {
							t.Errorf("no test runs %q", line)
						}
					case isCommand:
						commands, shown = append(commands, command), append(shown, "")
					case strings.HasSuffix(commands[len(commands)-1], "\\\n"):
						commands[len(commands)-1] += line
					default:
						shown[len(shown)-1] += line
					}
				}
			}
			user := e2etest.NewUser(t)
			user.Pass("sh", "-c", `mkdir docs; printf %s "$0" >docs/greet.c`, string(must.Get(os.ReadFile("../../docs/greet.c"))))
			// A page may show the status of the command before.
			script := "exec 2>&1\n" + strings.Join(commands, "status=$?; printf '"+separator+"'; (exit $status)\n")
			printed := strings.Split(user.Run("bash", "-c", script).Stdout, separator)
			must.Equal(t, "commands that were run", len(printed), len(commands))
			for i, command := range commands {
				if !regexp.MustCompile(patternOf(shown[i])).MatchString(varying.ReplaceAllString(printed[i], "N")) {
					t.Errorf("$ %s%sbut the page shows\n%s", command, printed[i], shown[i])
				}
			}
		})
	}
}
