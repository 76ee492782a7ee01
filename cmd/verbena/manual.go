package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIRECTORY",
		Short:  "Write a man page for each command, for packages",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			root := cmd.Root()
			root.DisableAutoGenTag = true
			keepLiteral(root)
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: strings.TrimSpace("Verbena " + version), Manual: "Verbena"}, args[0])
		},
	}
}

// markup is what the pages' generator would take for Markdown.
var markup = strings.NewReplacer("*", `\*`, "<", `\<`)

func keepLiteral(cmd *cobra.Command) {
	cmd.Long = markup.Replace(cmd.Long)
	for _, sub := range cmd.Commands() {
		keepLiteral(sub)
	}
}
