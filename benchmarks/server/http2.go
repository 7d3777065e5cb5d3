package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	maxStreams    = 100
	receiveWindow = 64 << 20
	defaultWindow = 65535
)

type stream struct {
	id             uint32
	request        *request
	window         int
	unacknowledged uint32
	cancelled      bool
}

type session struct {
	sync.Mutex
	windowGrew     *sync.Cond
	socket         *batchedSocket
	plain          *bufio.Writer
	framer         *http2.Framer
	encoder        *hpack.Encoder
	encoded        bytes.Buffer
	streams        map[uint32]*stream
	window         int
	initialWindow  int
	unacknowledged uint32
}

func serveHTTP2(conn *tls.Conn, socket *batchedSocket) {
	if _, err := io.ReadFull(conn, make([]byte, len(http2.ClientPreface))); err != nil {
		return
	}
	s := &session{socket: socket, streams: map[uint32]*stream{}, window: defaultWindow, initialWindow: defaultWindow}
	s.windowGrew = sync.NewCond(s)
	s.plain = bufio.NewWriterSize(conn, 16<<10)
	s.framer = http2.NewFramer(s.plain, conn)
	s.framer.SetReuseFrames()
	s.framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	s.encoder = hpack.NewEncoder(&s.encoded)
	s.framer.WriteSettings(
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: maxStreams},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: receiveWindow},
		http2.Setting{ID: http2.SettingMaxFrameSize, Val: batchBytes},
	)
	s.framer.WriteWindowUpdate(0, receiveWindow)
	s.flush()
	for {
		frame, err := s.framer.ReadFrame()
		s.Lock()
		if err != nil {
			for _, st := range s.streams {
				st.cancelled = true
			}
			s.windowGrew.Broadcast()
			s.Unlock()
			return
		}
		s.receive(frame)
		s.Unlock()
	}
}

func (s *session) receive(frame http2.Frame) {
	id := frame.Header().StreamID
	st := s.streams[id]
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		if st == nil {
			st = s.open(f)
		}
		if f.StreamEnded() {
			go s.respond(st)
		}
	case *http2.DataFrame:
		s.acknowledge(0, &s.unacknowledged, f.Length)
		if st != nil {
			st.request.Write(f.Data())
			s.acknowledge(id, &st.unacknowledged, f.Length)
			if f.StreamEnded() {
				go s.respond(st)
			}
		}
	case *http2.WindowUpdateFrame:
		if id == 0 {
			s.window += int(f.Increment)
		} else if st != nil {
			st.window += int(f.Increment)
		}
		s.windowGrew.Broadcast()
	case *http2.RSTStreamFrame:
		if st != nil {
			st.cancelled = true
			delete(s.streams, id)
			s.windowGrew.Broadcast()
		}
	case *http2.SettingsFrame:
		if !f.IsAck() {
			s.apply(f)
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			s.framer.WritePing(true, f.Data)
			s.flush()
		}
	}
}

func (s *session) open(f *http2.MetaHeadersFrame) *stream {
	r := &request{method: f.PseudoValue("method"), target: f.PseudoValue("path"), headers: make([]string, 0, 24)}
	for _, field := range f.RegularFields() {
		r.headers = append(r.headers, field.Name, field.Value)
	}
	counters.http2.Add(1)
	r.begin()
	if r.header("expect") != "" {
		s.writeHeaders(f.StreamID, &reply{status: 100}, false)
		s.flush()
	}
	s.streams[f.StreamID] = &stream{id: f.StreamID, request: r, window: s.initialWindow}
	return s.streams[f.StreamID]
}

func (s *session) apply(f *http2.SettingsFrame) {
	if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
		for _, st := range s.streams {
			st.window += int(size) - s.initialWindow
		}
		s.initialWindow = int(size)
		s.windowGrew.Broadcast()
	}
	if size, ok := f.Value(http2.SettingHeaderTableSize); ok {
		s.encoder.SetMaxDynamicTableSize(size)
	}
	s.framer.WriteSettingsAck()
	s.flush()
}

func (s *session) acknowledge(id uint32, pending *uint32, size uint32) {
	if *pending += size; *pending >= receiveWindow/4 {
		s.framer.WriteWindowUpdate(id, *pending)
		s.flush()
		*pending = 0
	}
}

func (s *session) respond(st *stream) {
	answer := st.request.answer()
	s.Lock()
	if !st.cancelled {
		s.writeHeaders(st.id, answer, answer.body.size == 0)
	}
	s.Unlock()
	answer.stream(func(piece []byte, last bool) bool { return s.writeData(st, piece, last) })
	// Replies that fall due together go out in one system call.
	runtime.Gosched()
	s.Lock()
	delete(s.streams, st.id)
	s.flush()
	s.Unlock()
}

func (s *session) writeHeaders(id uint32, answer *reply, last bool) {
	s.encoded.Reset()
	s.encoder.WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(answer.status)})
	for i := 0; i < len(answer.headers); i += 2 {
		s.encoder.WriteField(hpack.HeaderField{Name: answer.headers[i], Value: answer.headers[i+1]})
	}
	s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: s.encoded.Bytes(), EndHeaders: true, EndStream: last})
}

func (s *session) writeData(st *stream, piece []byte, last bool) bool {
	s.Lock()
	defer s.Unlock()
	for len(piece) > 0 && !st.cancelled {
		size := min(len(piece), 16<<10, s.window, st.window)
		if size <= 0 {
			s.flush()
			s.windowGrew.Wait()
			continue
		}
		s.window, st.window = s.window-size, st.window-size
		s.framer.WriteData(st.id, last && size == len(piece), piece[:size])
		piece = piece[size:]
	}
	if !last {
		s.flush()
	}
	return !st.cancelled
}

func (s *session) flush() {
	s.plain.Flush()
	s.socket.Flush()
}
