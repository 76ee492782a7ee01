package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func wholeCommand() *cobra.Command {
	root := rootCommand()
	root.InitDefaultCompletionCmd()
	return root
}

// commandsUnder leaves out those that are hidden, and those that only group others.
func commandsUnder(parent *cobra.Command) (all []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Name() == "completion" {
			all = append(all, cmd) // One row serves every shell.
		} else if !cmd.Hidden {
			if !cmd.HasAvailableSubCommands() || cmd.HasAvailableLocalFlags() {
				all = append(all, cmd)
			}
			all = append(all, commandsUnder(cmd)...)
		}
	}
	return all
}

const flagPattern = "(?:^|[ `\\[])(--?[a-z][a-z-]*)"

func hasFlag(cmd *cobra.Command, written string) bool {
	name := strings.TrimLeft(written, "-")
	if strings.HasPrefix(written, "--") {
		return name == "help" || cmd.Flag(name) != nil
	}
	return len(name) == 1 && cmd.Flags().ShorthandLookup(name) != nil
}

func TestTheManualListsEveryCommandAndFlag(t *testing.T) {
	page := read(t, "docs/commands.md")
	rows := map[string]string{}
	for _, row := range matches("(?m)^\\| `(verbena .*)", page) {
		rows[regexp.MustCompile(`^verbena( [a-z][a-z-]*)+`).FindString(row)] = row
	}
	shared := matches(flagPattern, strings.Join(firstColumn(part(page, "Which stack")), " "))
	unused := slices.Clone(shared)
	for _, cmd := range commandsUnder(wholeCommand()) {
		row, listed := rows[cmd.CommandPath()]
		if delete(rows, cmd.CommandPath()); !listed {
			t.Errorf("docs/commands.md has no row for %s", cmd.CommandPath())
		}
		own := matches(flagPattern, row+" "+strings.Join(firstColumn(part(page, strings.TrimPrefix(cmd.CommandPath(), "verbena "))), " "))
		for _, flag := range own {
			if !hasFlag(cmd, flag) {
				t.Errorf("docs/commands.md gives %s the flag %s, which it lacks", cmd.CommandPath(), flag)
			}
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if named := slices.Concat(own, shared); !f.Hidden && !slices.Contains(named, "--"+f.Name) && !slices.Contains(named, "-"+f.Shorthand) {
				t.Errorf("docs/commands.md lacks --%s of %s: put it in its row, or in a table under its name", f.Name, cmd.CommandPath())
			}
		})
		unused = slices.DeleteFunc(unused, func(flag string) bool { return hasFlag(cmd, flag) })
	}
	for command := range rows {
		t.Errorf("docs/commands.md has %s, which does not exist", command)
	}
	if len(unused) > 0 {
		t.Errorf("docs/commands.md has %v, which no command takes", unused)
	}
}

func TestEveryCommandLineInTheManualIsReal(t *testing.T) {
	root := wholeCommand()
	texts := map[string]string{}
	for _, name := range slices.Concat(files(t, ".md"), files(t, ".toml"), files(t, ".service")) {
		texts[name] = read(t, name)
	}
	for _, cmd := range commandsUnder(root) {
		texts["the help of "+cmd.CommandPath()] = cmd.Long + "\n" + cmd.Example
	}
	for name, text := range texts {
		for _, line := range matches("(?m)(?:^[ #]*|[`'(=;&] *|bin/|-- )verbena ([a-z][^`'\"\n;&|#)]*)", text) {
			line, _, _ = strings.Cut(line, " -- ")
			cmd, _, err := root.Find(strings.Fields(line))
			if err != nil {
				t.Errorf("%s has `verbena %s`: %v", name, line, err)
				continue
			}
			for _, flag := range matches(flagPattern, line) {
				if !hasFlag(cmd, flag) {
					t.Errorf("%s has `verbena %s`, which takes no %s", name, line, flag)
				}
			}
		}
	}
}
