// Command etcd-manager-ctl stands in for the program of that name, for the lab's etcd-manager.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/etcdmanager"
)

func main() {
	url := flag.String("backup-store", "", "the folder in S3")
	flag.Parse()
	ctx := context.Background()
	store, err := etcdmanager.OpenStore(ctx, *url)
	if err != nil {
		log.Fatal(err)
	}
	var lines []string
	switch flag.Arg(0) {
	case "list-backups":
		lines, err = store.Backups(ctx)
	case "list-commands":
		lines, err = store.Commands(ctx)
	case "restore-backup":
		err = store.QueueRestore(ctx, flag.Arg(1))
	default:
		err = fmt.Errorf("unknown command %q", flag.Arg(0))
	}
	if err != nil {
		log.Fatal(err)
	}
	for _, line := range lines {
		fmt.Println(line)
	}
}
