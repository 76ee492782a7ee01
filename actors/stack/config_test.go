package stack_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/must"
)

var entryPoints = map[string]func(context.Context, stack.Options) error{
	"Check": stack.Check,
	"Start": func(ctx context.Context, o stack.Options) error { return must.ErrorOf(stack.Start(ctx, o)) },
}

func configWith(deviceKeys, tables string) *conf.Config {
	return must.Get(conf.Parse("lab.toml", []byte("[[device]]\nname = 'vb7'\n"+deviceKeys+"\n[[device.port]]\naddress = '127.0.0.1'\n"+tables)))
}

func TestMistakesNameFileKeyAndRemedy(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_RUNTIME_DIR", dir)
	const mine = "driver = 'mine'"
	for _, c := range []struct {
		config      *conf.Config
		key, remedy string
	}{
		{configWith("driver = 'rocket'", ""), "driver", "use one of"},
		{configWith("options = { wyre = 'local' }", ""), "options.wyre", "the driver's options are"},
		{configWith("options = { wire = 'wet string' }", ""), "options.wire", `"local"`},
		{configWith(mine, "[driver.mine]\npath = '"+dir+"/absent'"), "driver", "correct path in [driver.mine]"},
		{configWith(mine, "[driver.mine]\npath = '/bin/sh'\nsha256 = '"+strings.Repeat("0", 64)+"'"), "driver", "sha256 in [driver.mine]"},
	} {
		for name, enter := range entryPoints {
			err := enter(t.Context(), quiet(c.config))
			wantError(t, name, err, conf.ErrInvalid)
			if err == nil || !strings.HasPrefix(err.Error(), `lab.toml: device "vb7": `+c.key+": ") || !strings.Contains(err.Error(), c.remedy) {
				t.Errorf("%s: got %v, want key %s and %q", name, err, c.key, c.remedy)
			}
		}
	}
	must.Do(stack.Check(t.Context(), quiet(nil)))
	if left := must.Get(os.ReadDir(dir)); len(left) != 0 {
		t.Errorf("left %v", left)
	}
}

func TestADriversMistakesAreReportedTogether(t *testing.T) {
	config := configWith(`driver = 'MLX'
options = { Wire = 'LOCAL', lnik = 1, "a\nb" = 1, physical = 3, max_mappings = 0, limits = { max_qps = 1, max_cq = 0 } }`, "")
	for name, enter := range entryPoints {
		var keys []string
		for _, mistake := range human.Mistakes[*conf.Error](enter(t.Context(), quiet(config))) {
			if keys = append(keys, strings.TrimPrefix(mistake.Key, `device "vb7": options.`)); strings.Contains(mistake.Error(), "\n") {
				t.Errorf("%s: %q breaks its line", name, mistake)
			}
		}
		if want := []string{"lnik", "physical", "max_mappings", "limits.max_qps", "limits.max_cq"}; len(keys) == 0 || !slices.Equal(keys[1:], want) {
			t.Errorf("%s: got %q, want the key with a line break and %q", name, keys, want)
		}
	}
}

func TestCancellingKillsADriverThatNeverAnswers(t *testing.T) {
	config := configWith("driver = 'mute'", "[driver.mute]\npath = '/bin/sh'\nargs = ['-c', 'echo $$ >&2; exec sleep 100']")
	for name, enter := range entryPoints {
		ctx, cancel := context.WithCancel(t.Context())
		core, logged := observer.New(zap.WarnLevel)
		log := zap.New(core, zap.Hooks(func(zapcore.Entry) error { cancel(); return nil }))
		wantError(t, name, enter(ctx, stack.Options{Config: config, Logger: log}), context.Canceled)
		cancel()
		pid := logged.All()[0].ContextMap()["line"].(string)
		wantError(t, name+": the driver's process", must.ErrorOf(os.Stat("/proc/"+pid)), os.ErrNotExist)
	}
}
