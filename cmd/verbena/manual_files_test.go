package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/plugins"
)

// Without this, each driver would linger for a second under the race detector.
func promptDrivers(t *testing.T) { t.Setenv("GORACE", "atexit_sleep_ms=0") }

// driversMistakes shows a configuration to its drivers, which brings up no device.
func driversMistakes(t *testing.T, config *conf.Config) []*conf.Error {
	return human.Mistakes[*conf.Error](stack.Check(t.Context(), stack.Options{Config: config, Logger: zap.NewNop()}))
}

func TestEveryExampleLoads(t *testing.T) {
	promptDrivers(t)
	examples := map[string]string{}
	for _, name := range files(t, ".toml") {
		examples[name] = read(t, name)
	}
	for _, name := range files(t, ".md") {
		for i, block := range matches("(?s)```toml\n(.*?)```", read(t, name)) {
			if strings.HasPrefix(block, "options") {
				block = "[[device]]\nname = 'vb0'\nport = [{ address = '127.0.0.1' }]\n" + block
			}
			examples[fmt.Sprintf("%s, block %d", name, i+1)] = block
		}
	}
	// An example may name an address, a link, a device or a program that this machine lacks.
	ofThisMachine := regexp.MustCompile(`^device "[^"]*"( port \d+: (address|mtu)|: name|: driver)$`)
	for name, text := range examples {
		config, err := conf.Parse(name, []byte(text))
		if err != nil {
			t.Error(err)
			continue
		}
		for _, mistake := range driversMistakes(t, config) {
			if !ofThisMachine.MatchString(mistake.Key) || strings.HasPrefix(mistake.Problem, "there is no driver") {
				t.Error(mistake)
			}
		}
	}
}

// remediesFor returns what a driver says to each of the options.
func remediesFor(t *testing.T, driver string, options conf.Options) (remedies []string) {
	config := conf.Default()
	config.Devices = config.Devices[:1]
	config.Devices[0].Driver, config.Devices[0].Options = driver, options
	for _, mistake := range driversMistakes(t, config) {
		remedies = append(remedies, mistake.Remedy)
	}
	if len(remedies) == 0 {
		t.Fatalf("%s accepts %v", driver, options)
	}
	return remedies
}

// offered returns the keys that a remedy lists.
func offered(remedy string) []string {
	_, list, _ := strings.Cut(remedy, " are ")
	return matches(`(\w+)`, list)
}

func optionsListedIn(page string) []string {
	return firstColumn(strings.Join(matches(`(?m)^\| Option \|.*\n((?:\|.*\n)+)`, page), ""))
}

func TestTheManualListsEveryOption(t *testing.T) {
	promptDrivers(t)
	common := optionsListedIn(read(t, "docs/configuration.md"))
	for _, driver := range plugins.Registered() {
		actual, name := offered(remediesFor(t, driver, conf.Options{"?": 1})[0]), "docs/configuration.md"
		if driver != "roce" {
			name = "docs/drivers/" + driver + ".md"
		}
		listed := optionsListedIn(read(t, name))
		// A driver's own page need not repeat those that it shares with roce.
		shared := slices.DeleteFunc(slices.Clone(common), func(key string) bool { return !slices.Contains(actual, key) })
		assertSameSet(t, name, slices.DeleteFunc(append(listed, shared...), func(key string) bool { return key == "limits" }), actual)
	}
}

func TestTheManualGivesEachLimitsRange(t *testing.T) {
	promptDrivers(t)
	table := part(read(t, "docs/configuration.md"), "Limits")
	assertSameSet(t, "the table of limits", firstColumn(table), offered(remediesFor(t, "roce", conf.Options{"limits": map[string]any{"?": 1}})[0]))
	wrong, ranges := map[string]any{}, map[string]string{}
	for _, row := range matches("(?m)^\\| (`.*)", table) {
		cells := strings.Split(strings.ReplaceAll(row, ",", ""), "|")
		least, _ := human.Size(cells[1])
		most, _ := human.Size(cells[2])
		for _, key := range matches("`(.*?)`", cells[0]) {
			wrong[key], ranges[key] = -1, fmt.Sprintf("give %d to %d", least, most)
		}
	}
	remedies := remediesFor(t, "roce", conf.Options{"limits": wrong})
	for i, key := range slices.Sorted(maps.Keys(ranges)) {
		if remedies[i] != ranges[key] {
			t.Errorf("of %s the manual says %q, and the driver %q", key, ranges[key], remedies[i])
		}
	}
}
