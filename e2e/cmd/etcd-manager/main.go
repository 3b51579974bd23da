// Command etcd-manager runs on the lab's real nodes in the place of kops's, and takes the same flags.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/etcdmanager"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	flags := map[string]string{}
	for _, arg := range os.Args[1:] {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		flags[name] = value
	}
	portOf := func(flag string) string { return flags[flag][strings.LastIndex(flags[flag], ":")+1:] }
	store, errStore := etcdmanager.OpenStore(ctx, flags["backup-store"])
	config := etcdmanager.Config{
		Name: os.Getenv("MEMBER"), Volume: "/rootfs/mnt/volumes/" + flags["cluster-name"], Certificates: "/rootfs/srv/kubernetes", Store: store,
		ClientPort: portOf("client-urls"), QuarantinePort: portOf("quarantine-client-urls"), PeerPort: portOf("peer-urls"), ManagerPort: flags["grpc-port"],
	}
	// The real one finds its peers through their volumes' tags.
	if err := errors.Join(errStore, json.Unmarshal([]byte(os.Getenv("PEERS")), &config.Peers)); err != nil {
		return err
	}
	return etcdmanager.Run(ctx, config)
}
