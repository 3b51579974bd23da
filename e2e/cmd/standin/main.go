// Command standin is the program in the lab's images. It serves the ports in PORTS until it is told to stop.
//
// As an application, it begins to listen after WARM_UP. As an admission webhook, it serves port 8443 with the certificate in
// the directory CERTIFICATE, and labels each pod that it is asked about.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

func main() {
	// The EBS driver runs its own program as a hook.
	if slices.Contains(os.Args, "pre-stop-hook") {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	warmUp, _ := time.ParseDuration(os.Getenv("WARM_UP")) // Most have none.
	time.Sleep(warmUp)

	var servers []*http.Server
	serve := func(port string, handler http.HandlerFunc, listen func(*http.Server) error) {
		server := &http.Server{Addr: ":" + port, Handler: handler, ReadHeaderTimeout: time.Minute}
		servers = append(servers, server)
		go func() {
			if err := listen(server); ctx.Err() == nil {
				log.Fatal(err)
			}
		}()
	}
	for port := range strings.FieldsSeq(os.Getenv("PORTS")) {
		serve(port, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, os.Getenv("HOSTNAME")) }, (*http.Server).ListenAndServe)
	}
	if dir := os.Getenv("CERTIFICATE"); dir != "" {
		serve("8443", admit, func(s *http.Server) error { return s.ListenAndServeTLS(dir+"/tls.crt", dir+"/tls.key") })
	}
	<-ctx.Done()
	for _, server := range servers {
		_ = server.Shutdown(context.Background()) // The kubelet bounds this.
	}
}

func admit(w http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	patch, _ := json.Marshal([]byte(`[{"op": "add", "path": "/metadata/labels/admitted", "value": "true"}]`))
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"response": {"uid": %q, "allowed": true, "patchType": "JSONPatch", "patch": %s}}`, review.Request.UID, patch)
}
