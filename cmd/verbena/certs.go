package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/verbena-rdma/verbena/conf"
)

const (
	certificateYears = 10
	// clockSlack lets a host whose clock is behind accept a new certificate.
	clockSlack = 24 * time.Hour
)

func certsCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "certs -c FILE",
		Short: "Make the certificates by which a configuration's nodes know each other",
		Long: `Make an authority, and a certificate for each [[node]], in the configuration's
tls.directory. Those that exist are kept, so run it again after adding a node.

Each host needs ca.pem and its own NODE.pem and NODE.key. Only this command
needs ca.key, so keep that off the hosts.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" {
				return errors.New("give -c the file that lists the nodes")
			}
			config, err := conf.Load(path)
			if err != nil {
				return err
			}
			if len(config.Nodes) == 0 {
				return fmt.Errorf("%s has no [[node]], and a stack on its own needs no certificate", path)
			}
			return issuer{config.TLS.Directory, cmd.OutOrStdout()}.complete(config.Nodes)
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", "", "configuration `file`")
	return cmd
}

// issuer writes certificates in a directory, and prints the paths that it makes.
type issuer struct {
	dir string
	out io.Writer
}

func (i issuer) path(name, extension string) string { return filepath.Join(i.dir, name+extension) }

func (i issuer) lacks(name string) bool {
	_, err := os.Stat(i.path(name, ".pem"))
	return errors.Is(err, fs.ErrNotExist)
}

// complete makes the certificates that are missing.
func (i issuer) complete(nodes []conf.Node) error {
	if err := os.MkdirAll(i.dir, 0o700); err != nil {
		return err
	}
	if i.lacks("ca") {
		for _, n := range nodes {
			if !i.lacks(n.Name) {
				return fmt.Errorf("%s is there without ca.pem; put that back, or empty the directory", i.path(n.Name, ".pem"))
			}
		}
		authority := &x509.Certificate{IsCA: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign}
		if err := i.issue("ca", authority, nil); err != nil {
			return err
		}
	}
	for _, n := range nodes {
		if !i.lacks(n.Name) {
			continue
		}
		authority, err := tls.LoadX509KeyPair(i.path("ca", ".pem"), i.path("ca", ".key"))
		if err != nil {
			return fmt.Errorf("signing for node %q takes ca.pem and ca.key: %w", n.Name, err)
		}
		if err := i.issue(n.Name, &x509.Certificate{
			DNSNames: []string{n.Name}, KeyUsage: x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}, &authority); err != nil {
			return err
		}
	}
	return nil
}

// issue writes a new key and its certificate, which without an authority signs itself.
func (i issuer) issue(name string, template *x509.Certificate, authority *tls.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template.Subject, template.BasicConstraintsValid = pkix.Name{Organization: []string{"Verbena"}, CommonName: name}, true
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSlack), time.Now().AddDate(certificateYears, 0, 0)
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	if err == nil {
		err = i.write(i.path(name, ".key"), &pem.Block{Type: "PRIVATE KEY", Bytes: secret}, 0o600)
	}
	if err != nil {
		return err
	}
	// It comes last, since it says that the pair is there.
	return i.write(i.path(name, ".pem"), &pem.Block{Type: "CERTIFICATE", Bytes: certificate}, 0o644)
}

// write replaces no file, so no key is ever lost.
func (i issuer) write(path string, block *pem.Block, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s is there without its certificate; put that back, or remove the key", path)
	} else if err != nil {
		return err
	}
	if err := errors.Join(pem.Encode(file, block), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	fmt.Fprintln(i.out, path)
	return nil
}
