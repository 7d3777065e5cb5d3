// A model of GCS as seen from inside its region, for benchmarks: TLS, HTTP/1.1 and HTTP/2, the JSON and XML
// APIs, and their delays. It shares the CPU with the tools that it serves, so it does as little as it can:
// both protocols are spoken directly, with one system call for many TLS records, and an upload is reduced
// to its size and crc32c as it arrives.
package main

import (
	"bufio"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

var address string

func main() {
	certificate := flag.String("certificate", "", "PEM file")
	key := flag.String("key", "", "PEM file")
	poolFile := flag.String("pool", "", "the bytes that objects are cut from")
	flag.Parse()
	runtime.GOMAXPROCS(max(1, runtime.NumCPU()/2))
	debug.SetGCPercent(400)

	pool = must(os.ReadFile(*poolFile))
	config := &tls.Config{
		Certificates:                []tls.Certificate{must(tls.LoadX509KeyPair(*certificate, *key))},
		NextProtos:                  []string{"h2", "http/1.1"},
		CurvePreferences:            []tls.CurveID{tls.X25519, tls.CurveP256},
		DynamicRecordSizingDisabled: true,
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address = "https://" + listener.Addr().String()
	fmt.Println(address)
	go func() {
		// However the benchmark ends, its end of this pipe closes.
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	for {
		go serve(must(listener.Accept()), config)
	}
}

func serve(raw net.Conn, config *tls.Config) {
	socket := &batchedSocket{Conn: raw, reader: readers.Get().(*bufio.Reader)}
	socket.reader.Reset(raw)
	defer readers.Put(socket.reader)
	defer raw.Close()
	secure := tls.Server(socket, config)
	if secure.Handshake() != nil {
		return
	}
	counters.connections.Add(1)
	socket.batching = true
	if secure.ConnectionState().NegotiatedProtocol == "h2" {
		serveHTTP2(secure, socket)
	} else {
		serveHTTP1(secure, socket)
	}
}

const batchBytes = 256 << 10

var (
	readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 128<<10) }}
	batches = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, batchBytes+32<<10) }}
)

// batchedSocket gathers what TLS writes until Flush. It holds a buffer only in between.
type batchedSocket struct {
	net.Conn
	reader   *bufio.Reader
	batching bool
	batch    *bufio.Writer
}

func (s *batchedSocket) Read(p []byte) (int, error) { return s.reader.Read(p) }

func (s *batchedSocket) Write(p []byte) (int, error) {
	if !s.batching {
		return s.Conn.Write(p)
	}
	if s.batch == nil {
		s.batch = batches.Get().(*bufio.Writer)
		s.batch.Reset(s.Conn)
	}
	return s.batch.Write(p)
}

func (s *batchedSocket) Flush() error {
	if s.batch == nil {
		return nil
	}
	err := s.batch.Flush()
	batches.Put(s.batch)
	s.batch = nil
	return err
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
