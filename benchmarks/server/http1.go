package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
)

func serveHTTP1(conn *tls.Conn, socket *batchedSocket) {
	reader := bufio.NewReaderSize(conn, 16<<10)
	var head []byte
	for {
		r := readHead(reader)
		if r == nil {
			return
		}
		r.begin()
		if r.header("expect") != "" {
			io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
			socket.Flush()
		}
		if readBody(reader, r) != nil {
			return
		}
		answer := r.answer()
		head = append(head[:0], "HTTP/1.1 "+strconv.Itoa(answer.status)+" "+http.StatusText(answer.status)...)
		for i := 0; i < len(answer.headers); i += 2 {
			head = append(append(append(append(head, "\r\n"...), answer.headers[i]...), ": "...), answer.headers[i+1]...)
		}
		head = append(head, "\r\n\r\n"...)
		conn.Write(head)
		sent := answer.stream(func(piece []byte, last bool) bool {
			_, err := conn.Write(piece)
			return err == nil && socket.Flush() == nil
		})
		if !sent || socket.Flush() != nil || strings.EqualFold(r.header("connection"), "close") {
			return
		}
	}
}

func readHead(reader *bufio.Reader) *request {
	line, err := reader.ReadString('\n')
	words := strings.Fields(line)
	if err != nil || len(words) != 3 {
		return nil
	}
	r := &request{method: words[0], target: words[1], headers: make([]string, 0, 24)}
	for {
		line, err := reader.ReadSlice('\n')
		if err != nil {
			return nil
		}
		name, value, found := bytes.Cut(line, []byte(":"))
		if !found {
			return r
		}
		r.headers = append(r.headers, string(name), string(bytes.TrimSpace(value)))
	}
}

func readBody(reader *bufio.Reader, r *request) error {
	if r.header("transfer-encoding") != "" {
		if _, err := io.Copy(r, httputil.NewChunkedReader(reader)); err != nil {
			return err
		}
		_, err := reader.ReadSlice('\n')
		return err
	}
	for left := int(number(r.header("content-length"))); left > 0; {
		if _, err := reader.Peek(1); err != nil {
			return err
		}
		piece, _ := reader.Peek(min(left, reader.Buffered()))
		r.Write(piece)
		reader.Discard(len(piece))
		left -= len(piece)
	}
	return nil
}
