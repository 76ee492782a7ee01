package abi

import (
	"reflect"
	"slices"
)

// Word returns what users call a command, such as "reg_mr".
func Word(c Command) string { return c.form().word }

// Words returns what users call each verbs and RDMA-CM command, in order.
func Words() (words []string) {
	for _, commands := range []table{verbs, cmCommands} {
		for code := range commands {
			command, _ := commands.new(code)
			words = append(words, Word(command))
		}
	}
	for verb := range DataVerbs {
		words = append(words, verb.String())
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// HandleIn returns the handle in a command's field of that name, or 0.
func HandleIn(c Command, field string) Handle {
	if value := reflect.ValueOf(c).Elem().FieldByName(field); value.IsValid() && value.Type() == reflect.TypeFor[Handle]() {
		return Handle(value.Uint())
	}
	return 0
}

// NamesID reports whether the command that users call word acts on an RDMA-CM id.
func NamesID(word string) bool {
	for code, kind := range cmCommands {
		if command, _ := cmCommands.new(code); Word(command) == word {
			_, has := kind.FieldByName("ID")
			return has
		}
	}
	return false
}
