//go:build packaging

package packaging

import (
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestRpingPassesFromEachInstallation(t *testing.T) {
	for name, prefix := range map[string]string{".deb": "deb/usr", "tarball": "tarball", "make install": "installed", "go install": "go"} {
		t.Run(name, func(t *testing.T) {
			user := userOf(t, prefix)
			library := filepath.Join(user.Home, ".cache", "verbena")
			if prefix != "go" {
				library = filepath.Join(made, prefix, "lib", "verbena", preload.Name)
				user.Env = append(user.Env, "CC=false") // These need no compiler.
				// After go install the version is up to Go, and to GOFLAGS.
				e2etest.AssertContains(t, shell(user, "verbena version"), "verbena v1.2.3 ")
			}
			user.WriteFile("demo", read(t, "../../.ci/demo"), 0o644)
			e2etest.AssertContains(t, shell(user, "verbena run -- sh demo verbena"), "1000 verified round trips", "cm_tx_msgs/req")
			e2etest.AssertContains(t, shell(user, "verbena run -- printenv LD_PRELOAD"), library)
			shell(user, "verbena doctor")
		})
	}
}

func TestInstallationsAreWhole(t *testing.T) {
	for _, c := range []struct{ prefix, unit, command, zsh string }{
		{"deb/usr", "lib", "/usr", "vendor-completions"},
		{"tarball", "share", "/usr/local", "site-functions"},
		{"installed", "share", made + "/installed", "site-functions"},
	} {
		t.Run(c.prefix, func(t *testing.T) {
			user, root := userOf(t, c.prefix), filepath.Join(made, c.prefix)
			e2etest.AssertContains(t, read(t, root, c.unit, "systemd/user/verbena.service"), `ExecStart="`+c.command+`/bin/verbena" up `)
			e2etest.AssertContains(t, read(t, root, "share/zsh", c.zsh, "_verbena"), "#compdef verbena")
			e2etest.AssertContains(t, read(t, root, "share/fish/vendor_completions.d/verbena.fish"), "complete -c verbena")
			e2etest.AssertContains(t, user.Pass("bash", "-c", `
				. /usr/share/bash-completion/bash_completion
				. "$0/share/bash-completion/completions/verbena"
				COMP_WORDS=(verbena doc) COMP_CWORD=1 COMP_LINE="verbena doc" COMP_POINT=11
				__start_verbena
				echo "${COMPREPLY[@]}"`, root).Stdout, "doctor")
			// man finds the pages through PATH.
			for page, words := range map[string]string{"verbena": "verbena-run(1)", "verbena-run": "--fault", "verbena-kill": "vb0/cm/*", "verbena-fault-add": "RULE"} {
				e2etest.AssertContains(t, shell(user, "MANWIDTH=200 man "+page), words)
			}
			shell(user, "verbena ping -c "+root+"/share/doc/verbena/conf/examples/dual-port.toml")
			e2etest.AssertContains(t, read(t, root, "share/doc/verbena/docs/commands.md"), "verbena run")
			assertLinksHold(t, filepath.Join(root, "share", "doc", "verbena"))
		})
	}
}

func assertLinksHold(t *testing.T, manual string) {
	must.Succeed(t, filepath.WalkDir(manual, func(page string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[#)]`).FindAllStringSubmatch(read(t, page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		return nil
	}))
}

func TestDebianPackageIsSound(t *testing.T) {
	user := userOf(t, "deb/usr")
	shell(user, "cd "+made+"/deb && md5sum --quiet -c DEBIAN/md5sums")
	for line := range strings.Lines(shell(user, "dpkg-deb --contents "+made+"/packages/*.deb")) {
		if !regexp.MustCompile(`^(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--) root/root .* \./(usr/.*)?\n`).MatchString(line) {
			t.Errorf("a wrong mode, owner or place: %s", line)
		}
	}
	// This only works out whether the machine meets what the package depends on.
	e2etest.AssertContains(t, shell(user, "apt-get --simulate install "+made+"/packages/*.deb"), "Inst verbena ")
}

func TestCrossBuildIsForArm64(t *testing.T) {
	binary, err := elf.Open(made + "/packages/verbena-linux-arm64")
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Machine != elf.EM_AARCH64 || binary.Section(".interp") != nil {
		t.Errorf("the binary is for %v, or is not static", binary.Machine)
	}
}

// The recipe's last step is run as it stands, with a pair of rpings as the
// project's tests.
func TestRecipeForHostedCI(t *testing.T) {
	step := regexp.MustCompile(`(?s)name: Test\n +run: \|\n(.*?)\n +- `).FindStringSubmatch(read(t, "../../docs/ci.md"))
	if step == nil {
		t.Fatal("the recipe has no step called Test")
	}
	user := userOf(t, "installed")
	user.WriteFile("demo", read(t, "../../.ci/demo"), 0o644)
	user.WriteFile("Makefile", "test:\n\tsh demo verbena\n", 0o644)
	e2etest.AssertContains(t, shell(user, step[1]), "1000 verified round trips")
	if report := e2etest.DecodeJSON[abi.Report](t, read(t, user.Home, "report.json")); report.Traffic.RxPackets == 0 {
		t.Errorf("the report shows no traffic: %+v", report)
	}

	user.WriteFile("Makefile", "test:\n\techo no device, so nothing to test\n", 0o644)
	if result := user.Run("sh", "-euc", step[1]); result.Status != 125 {
		t.Errorf("a suite that skipped everything gave %+v", result)
	}
}
