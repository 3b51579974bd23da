package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"time"
)

// serve answers HTTP on a loopback port until the lab closes, and returns its URL.
func (l *Lab) serve(handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	l.serveOn(listener, handler)
	return "http://" + listener.Addr().String(), nil
}

func (l *Lab) serveOn(listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: l.debug}
	go func() { _ = server.Serve(listener) }()
	l.onClose(func() { _ = server.Close() })
}

// reserveAddress finds a loopback address for a child to listen on, and keeps it
// ours even while that child is down. The port lies below the range that the
// kernel hands out, and holding its UDP twin keeps other labs off it.
func (l *Lab) reserveAddress() (string, error) {
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(10000))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", address)
		if err != nil {
			_ = claim.Close()
			continue
		}
		l.onClose(func() { _ = claim.Close() })
		return address, probe.Close()
	}
	return "", errors.New("no free loopback port")
}
