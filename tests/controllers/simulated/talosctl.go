package simulated

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// talosctl runs the real program, and remembers its answers: the machines of a pool all have one config.
type talosctl struct {
	folder  string
	answers map[string]answer
}

type answer struct {
	output []byte
	err    error
}

func newTalosctl() (*talosctl, error) {
	folder, err := os.MkdirTemp("", "varve-talosctl-")
	if err != nil {
		return nil, err
	}
	t := &talosctl{folder: folder, answers: map[string]answer{}}
	_, err = t.run(nil, "gen", "secrets", "--output-file=secrets.yaml")
	return t, err
}

func (t *talosctl) close() {
	_ = os.RemoveAll(t.folder)
}

// run writes the inputs to the files 0, 1, and so on, for the arguments to name.
func (t *talosctl) run(inputs []string, arguments ...string) ([]byte, error) {
	key := fmt.Sprintf("%q %q", inputs, arguments)
	if known, found := t.answers[key]; found {
		return known.output, known.err
	}
	for i, input := range inputs {
		if err := os.WriteFile(filepath.Join(t.folder, fmt.Sprint(i)), []byte(input), 0o600); err != nil {
			return nil, err
		}
	}
	var complaint bytes.Buffer
	command := exec.Command("talosctl", arguments...)
	command.Dir, command.Env, command.Stderr = t.folder, []string{"HOME=" + t.folder}, &complaint
	output, err := command.Output()
	if complaint.Len() > 0 && err != nil {
		err = errors.New(strings.TrimSpace(strings.TrimPrefix(complaint.String(), "generating PKI and tokens")))
	}
	t.answers[key] = answer{output, err}
	return output, err
}

type configRequest struct {
	cluster     string
	endpoint    string
	machineType string
	contract    string
	kubernetes  string
	patches     []string
}

func (t *talosctl) generate(request configRequest) ([]byte, error) {
	arguments := []string{
		"gen", "config", request.cluster, request.endpoint,
		"--with-secrets=secrets.yaml", "--with-docs=false", "--with-examples=false", "--output=-",
		"--output-types=" + request.machineType,
		"--talos-version=" + request.contract,
		"--kubernetes-version=" + request.kubernetes,
	}
	for i := range request.patches {
		arguments = append(arguments, fmt.Sprintf("--config-patch=@%d", i))
	}
	return t.run(request.patches, arguments...)
}

// validate says why a virtual machine would refuse to boot with a config.
func (t *talosctl) validate(config []byte) error {
	_, err := t.run([]string{string(config)}, "validate", "--mode=cloud", "--config=0")
	return err
}
