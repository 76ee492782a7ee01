package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

func tablesCommand() *cobra.Command {
	var asJSON bool
	cmd := onStack(&cobra.Command{
		Use:   "tables",
		Short: "Show the tables that drivers keep, such as mlx's id map; without --json, only those with rows",
		Args:  cobra.NoArgs,
	}, func(cmd *cobra.Command, session *rdma.Session, _ []string) error {
		tables, err := session.Tables(cmd.Context())
		if err != nil {
			return err
		}
		for _, t := range tables {
			if t.Omitted > 0 {
				report(fmt.Errorf("%s %s: %d more rows are left out", t.Device, t.Name, t.Omitted))
			}
		}
		if asJSON {
			return printTablesAsJSON(cmd.OutOrStdout(), tables)
		}
		return printTables(cmd.OutOrStdout(), tables)
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// printTablesAsJSON prints rows by device and then by table, each an object.
func printTablesAsJSON(w io.Writer, tables []rdma.Table) error {
	type row map[string]string
	all := map[string]map[string][]row{}
	for _, t := range tables {
		rows := make([]row, len(t.Rows))
		for i, cells := range t.Rows {
			rows[i] = row{}
			for n, column := range t.Columns {
				rows[i][column] = cells[n]
			}
		}
		if all[t.Device] == nil {
			all[t.Device] = map[string][]row{}
		}
		all[t.Device][t.Name] = rows
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(all)
}

func printTables(w io.Writer, tables []rdma.Table) error {
	columns, gap := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), ""
	for _, t := range tables {
		if len(t.Rows) == 0 {
			continue
		}
		fmt.Fprintf(columns, "%s%s %s\n%s\n", gap, t.Device, t.Name, strings.ToUpper(strings.Join(t.Columns, "\t")))
		for _, cells := range t.Rows {
			fmt.Fprintln(columns, strings.Join(cells, "\t"))
		}
		gap = "\n"
	}
	return columns.Flush()
}
