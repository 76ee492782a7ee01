package paths

import (
	"fmt"
	"strings"

	"github.com/verbena-rdma/verbena/core/fault"
)

// Join returns the path by which all nodes know an actor of one, if there are any.
func Join(node, path string) string {
	if node == "" {
		return path
	}
	return node + "/" + path
}

// Cut undoes Join. The node is empty unless the path starts with one.
func Cut(path string, isNode func(name string) bool) (node, rest string) {
	first, rest, _ := strings.Cut(path, "/")
	if node = strings.ToLower(first); node == "" || !isNode(node) {
		return "", path
	}
	return node, rest
}

// CutNode returns the node that a rule's name, device or target starts with, if
// any does, and the rule as that node knows it. The error is a [*fault.Error].
func CutNode(r fault.Rule, isNode func(name string) bool) (node string, local fault.Rule, err error) {
	for _, key := range []struct {
		name  string
		value *string
	}{{"name", &r.Name}, {"device", &r.Device}, {"target", &r.Target}} {
		named, rest := Cut(*key.value, isNode)
		first, _, nested := strings.Cut(*key.value, "/")
		switch {
		case named == "" && nested && key.name != "target":
			return "", r, &fault.Error{Key: key.name, Problem: fmt.Sprintf("there is no node %q", first), Remedy: "name one that is configured, or none"}
		case named == "", !nested && key.name == "name":
			continue
		case rest == "":
			return "", r, &fault.Error{Key: key.name, Problem: fmt.Sprintf("%q is a node", first), Remedy: fmt.Sprintf("name what is on it, or write %s/* for its devices", named)}
		case node != "" && named != node:
			return "", r, &fault.Error{Key: key.name, Problem: fmt.Sprintf("is on node %s, and the rest of the rule on %s", named, node), Remedy: "keep a rule to one node"}
		}
		node, *key.value = named, rest
	}
	if r.Device == "*" {
		r.Device = ""
	}
	return node, r, nil
}

// Within reports whether a pattern is empty, or names an actor or one above it.
func Within(pattern, actor string) bool {
	parts := strings.Split(actor, "/")
	depth := min(len(parts), 1+strings.Count(pattern, "/"))
	return pattern == "" || Match(pattern, strings.Join(parts[:depth], "/"))
}
