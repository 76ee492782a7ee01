package abi

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

var wordStart = regexp.MustCompile(`([a-z])([A-Z])|([A-Z])([A-Z][a-z])`)

// snakeCase turns a command type's name into a user's word for it. An extended
// command goes by the name of the plain one.
func snakeCase(typeName string) string {
	return strings.ToLower(wordStart.ReplaceAllString(strings.TrimSuffix(typeName, "Ex"), "${1}${3}_${2}${4}"))
}

var commandWords = func() map[string]string {
	words := map[string]string{}
	for _, commands := range []table{verbs, cmCommands} {
		for _, kind := range commands {
			words[kind.Name()] = snakeCase(kind.Name())
		}
	}
	return words
}()

// Word returns what users call a command, such as "reg_mr".
func Word(c Command) string { return commandWords[Name(c)] }

// Words returns what users call each verbs and RDMA-CM command, in order.
func Words() []string { return slices.Compact(slices.Sorted(maps.Values(commandWords))) }

// HandleIn returns the handle in a command's field of that name, or 0.
func HandleIn(c Command, field string) Handle {
	if value := reflect.ValueOf(c).Elem().FieldByName(field); value.IsValid() && value.Type() == reflect.TypeFor[Handle]() {
		return Handle(value.Uint())
	}
	return 0
}
