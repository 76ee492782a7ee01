package explore

import (
	"encoding/xml"
	"io"
	"strings"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Seconds  float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitProblem struct {
	Type    string `xml:"type,attr"`
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes one test for the search, and one that fails for each finding.
func (r *Report) WriteJUnit(w io.Writer) error {
	const class = "verbena.explore"
	suite := junitSuite{
		Name: "verbena explore", Tests: len(r.Findings) + 1, Failures: len(r.Findings), Seconds: r.Seconds,
		Cases: []junitCase{{Class: class, Name: "search", Output: r.Summary()}},
	}
	if r.Error != "" {
		suite.Errors, suite.Cases[0].Error = 1, &junitProblem{Type: "error", Message: r.Error}
	}
	for _, f := range r.Findings {
		name := f.Title() + " (" + strings.Join(f.Faults, " ") + ")"
		suite.Cases = append(suite.Cases, junitCase{Class: class, Name: name, Failure: &junitProblem{string(f.Kind), f.Summary, f.Text()}})
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	}
	return err
}
