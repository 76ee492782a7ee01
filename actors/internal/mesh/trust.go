package mesh

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Trust is a node's certificate, and the authority that signs those of all.
type Trust struct {
	own       tls.Certificate
	authority *x509.CertPool
}

// LoadTrust reads a node's files, and checks that its peers would accept them.
func LoadTrust(dir, node string) (*Trust, error) {
	authorityPath, stem := filepath.Join(dir, "ca.pem"), filepath.Join(dir, node)
	authority, err := os.ReadFile(authorityPath)
	if err != nil {
		return nil, err
	}
	t := &Trust{authority: x509.NewCertPool()}
	if !t.authority.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("%s holds no certificate", authorityPath)
	}
	t.own, err = tls.LoadX509KeyPair(stem+".pem", stem+".key")
	if err != nil {
		return nil, fmt.Errorf("the certificate of node %q: %w", node, err)
	}
	if key, err := os.Stat(stem + ".key"); err == nil && key.Mode().Perm()&0o006 != 0 {
		return nil, fmt.Errorf("%s.key is open to every user, and needs chmod 600", stem)
	}
	chain := x509.NewCertPool()
	for _, der := range t.own.Certificate[1:] {
		if between, err := x509.ParseCertificate(der); err == nil {
			chain.AddCert(between)
		}
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		options := x509.VerifyOptions{DNSName: node, Roots: t.authority, Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{usage}}
		if _, err := t.own.Leaf.Verify(options); err != nil {
			return nil, fmt.Errorf("%s.pem: %w", stem, err)
		}
	}
	return t, nil
}

// Equal reports whether two were read from files that say the same.
func (t *Trust) Equal(other *Trust) bool {
	return t.own.Leaf.Equal(other.own.Leaf) && t.authority.Equal(other.authority)
}

// config serves both ends. A client checks the name that it has dialled, and a
// server that the client is one of peers, so a node that has been taken out of
// the configuration is shut out though its certificate is good.
func (t *Trust) config(peers []string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{t.own},
		RootCAs: t.authority, ClientCAs: t.authority, ClientAuth: tls.RequireAndVerifyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if peerOf(state, peers) == "" {
				return errors.New("its certificate is not that of another node in the configuration")
			}
			return nil
		},
	}
}

// peerOf returns which of peers is at the other end, or "".
func peerOf(state tls.ConnectionState, peers []string) string {
	if len(state.VerifiedChains) > 0 {
		for _, name := range state.VerifiedChains[0][0].DNSNames {
			if slices.Contains(peers, name) {
				return name
			}
		}
	}
	return ""
}
