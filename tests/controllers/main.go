// Command controllers turns a test API server into a Cluster API management cluster.
//
// Cluster API's reconcilers and webhooks, and Kubernetes's garbage collector, are the real ones.
// The providers and the nodes are simulated: see the package simulated.
//
// It prints "ready" once it takes requests, and stops when its standard input closes.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	kubernetes "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	addonsv1beta1 "sigs.k8s.io/cluster-api/api/addons/v1beta1"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"

	"varve.dev/tests/controllers/simulated"
)

type options struct {
	management string
	workload   string
	clusterAPI string
}

func main() {
	var opts options
	flag.StringVar(&opts.management, "management", "", "the kubeconfig of the management cluster")
	flag.StringVar(&opts.workload, "workload", "", "the kubeconfig of the API server that stands in for every workload cluster")
	flag.StringVar(&opts.clusterAPI, "cluster-api", "", "the folder of Cluster API's module, for its CRDs and webhook configurations")
	flag.Parse()
	if opts.management == "" || opts.workload == "" || opts.clusterAPI == "" {
		flag.Usage()
		os.Exit(2)
	}
	ctrl.SetLogger(klog.Background())

	ctx, stop := context.WithCancel(ctrl.SetupSignalHandler())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if err := run(ctx, opts); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	config, err := clientcmd.BuildConfigFromFlags("", opts.management)
	if err != nil {
		return err
	}
	config.QPS = -1
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	webhooks, err := install(ctx, config, scheme, opts.clusterAPI)
	if err != nil {
		return fmt.Errorf("installing Cluster API: %w", err)
	}
	defer webhooks.Cleanup()

	manager, err := newManager(config, scheme, webhooks)
	if err != nil {
		return err
	}
	if err := addClusterAPI(ctx, manager); err != nil {
		return fmt.Errorf("setting up Cluster API: %w", err)
	}
	if err := simulated.AddProviders(manager, opts.workload); err != nil {
		return fmt.Errorf("setting up the simulated providers: %w", err)
	}

	collector := garbageCollector(opts.management)
	if err := collector.Start(); err != nil {
		return err
	}
	defer collector.Wait()
	defer collector.Process.Kill()

	go announceReadiness(ctx, manager)
	return manager.Start(ctx)
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		kubernetes.AddToScheme,
		apiextensionsv1.AddToScheme,
		clusterv1.AddToScheme,
		clusterv1beta1.AddToScheme,
		addonsv1.AddToScheme,
		addonsv1beta1.AddToScheme,
	)
	return scheme, builder.AddToScheme(scheme)
}

func garbageCollector(kubeconfig string) *exec.Cmd {
	command := exec.Command("kube-controller-manager",
		"--kubeconfig="+kubeconfig,
		"--controllers=garbage-collector-controller,namespace-controller",
		"--leader-elect=false",
		// By default it listens on every interface.
		"--secure-port=0",
	)
	command.Stderr = os.Stderr
	return command
}

func announceReadiness(ctx context.Context, manager ctrl.Manager) {
	checkWebhooks := manager.GetWebhookServer().StartedChecker()
	isReady := func(ctx context.Context) (bool, error) {
		return checkWebhooks(nil) == nil && manager.GetCache().WaitForCacheSync(ctx), nil
	}
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, isReady) == nil {
		fmt.Println("ready")
	}
}
