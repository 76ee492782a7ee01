package conf

import (
	_ "embed"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/BurntSushi/toml"
)

//go:embed default.toml
var defaultFile string

// Default returns a new copy of the built-in configuration: two "roce" devices,
// vb0 at 127.0.0.1 and vb1 at 127.0.0.2.
func Default() *Config {
	c, err := Parse("built-in configuration", []byte(defaultFile))
	if err != nil {
		panic(err) // The file is part of the program, and tested.
	}
	return c
}

// Load reads and resolves a file of at most 1 MiB. A relative path in it
// starts at the file's directory. If the file cannot be read, the error wraps
// the one from package os and not [ErrInvalid].
func Load(path string) (*Config, error) {
	data, err := readHead(path, maxFileSize+1)
	if err != nil {
		return nil, fmt.Errorf("%w; give the path of a readable TOML file", err)
	}
	c, err := Parse(path, data)
	if err != nil {
		return nil, err
	}
	for name, driver := range c.Drivers {
		if driver.Path == "" || filepath.IsAbs(driver.Path) {
			continue
		}
		// Absolute, so that a restarted driver is found after a chdir and a
		// bare name is never looked up in PATH.
		driver.Path, err = filepath.Abs(filepath.Join(filepath.Dir(path), driver.Path))
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w; give an absolute path", path, driverPlace(name).key("path"), err)
		}
		c.Drivers[name] = driver
	}
	if dir := c.TLS.Directory; dir != "" && !filepath.IsAbs(dir) {
		c.TLS.Directory, err = filepath.Abs(filepath.Join(filepath.Dir(path), dir))
		if err != nil {
			return nil, fmt.Errorf("%s: tls: directory: %w; give an absolute path", path, err)
		}
	}
	return c, nil
}

func readHead(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// Parse resolves a TOML document of at most 1 MiB, in UTF-8 or, after a
// byte-order mark, in UTF-16. Messages call it source. Paths stay as they are written.
func Parse(source string, data []byte) (*Config, error) {
	data, err := readText(source, data)
	if err != nil {
		return nil, err
	}
	// Decoding into structs would stop at the first wrong type, so the library
	// only parses.
	var document map[string]any
	if _, err := toml.Decode(string(data), &document); err != nil {
		return nil, syntaxError(source, data, err)
	}
	if err := checkNotNewer(source, document); err != nil {
		return nil, err
	}
	r := newReport(source)
	return resolve(r, decodeConfig(r, document))
}
