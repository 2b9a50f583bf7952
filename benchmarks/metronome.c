/* metronome: an OpenAI-style streaming server whose true timing is known.
 *
 * It answers on 127.0.0.1 only, sends one " the" token per event on a fixed beat, and logs
 * when each request reached its kernel and when it wrote the first and last token.
 * A load generator's error is the distance between its figures and that log. Linux only.
 *
 *   cc -O2 -o metronome metronome.c
 *   ./metronome --log truth.jsonl      prints its URL
 *
 *   --port N           port on 127.0.0.1 (default: any free one)
 *   --ttft-ms X        delay before the first token (50)
 *   --itl-ms X         delay between tokens (10)
 *   --prompt-tokens N  what `usage` reports, since there is no tokenizer (1)
 *   --log FILE         a JSON line per finished request, complete after SIGTERM
 *   --log-bodies       add each request body to the log
 *   --faults SHARE     break this share of the replies, in six ways; the log names each `fault`
 *   --pem FILE         serve HTTPS with this key and certificate (build with -DTLS -lssl -lcrypto)
 *   --seconds X        stop by itself after this long (600)
 *
 * A log line has `id` (the number in the reply's "cmpl-" id), `tokens`, and three CLOCK_MONOTONIC
 * times: `arrived_ns` (the kernel's stamp on the request), `first_ns` and `last_ns` (just before
 * those tokens were written). True TTFT is first_ns - arrived_ns, also when the server runs late.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>
#ifdef TLS
#include <openssl/ssl.h>
static SSL_CTX *tls_context;
#endif

enum { MAX_FDS = 65536, MAX_REQUEST = 64 << 20 };
enum { SOUND, HTTP_500, HTTP_429, RESET, CUT, ERROR_EVENT, STALL };
static const char *const FAULTS[] = {"", "500", "429", "reset", "cut", "error", "stall"};

typedef struct {
    char *in, *out; /* unparsed request bytes; reply bytes the socket has not yet taken */
    size_t in_len, in_cap, out_len, request_len, body_at;
    int busy, chat, usage, tokens, sent, fault;
    void *tls;
    unsigned epoch; /* grows on close, so that a closed connection's beats are ignored */
    int64_t id, arrived_ns, first_ns;
} Conn;
typedef struct { int64_t due; int fd; unsigned epoch; } Beat;

static Conn conns[MAX_FDS];
static Beat *heap;
static size_t heap_len, heap_cap;
static int poller, log_bodies, prompt_tokens = 1;
static int64_t ttft_ns = 50000000, itl_ns = 10000000, requests;
static double fault_share;
static FILE *log_file;
static volatile sig_atomic_t stopping;

static int64_t nanos(struct timespec t) { return t.tv_sec * 1000000000LL + t.tv_nsec; }

static int64_t read_clock(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return nanos(t);
}

static int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }

static void schedule(int fd, int64_t due) {
    if (heap_len == heap_cap) heap = realloc(heap, (heap_cap = heap_cap * 2 + 1024) * sizeof *heap);
    size_t i = heap_len++;
    for (; i && heap[(i - 1) / 2].due > due; i = (i - 1) / 2) heap[i] = heap[(i - 1) / 2];
    heap[i] = (Beat){due, fd, conns[fd].epoch};
}

static Beat next_beat(void) {
    Beat top = heap[0], last = heap[--heap_len];
    size_t i = 0;
    for (size_t c; (c = 2 * i + 1) < heap_len; i = c) {
        if (c + 1 < heap_len && heap[c + 1].due < heap[c].due) c++;
        if (heap[c].due >= last.due) break;
        heap[i] = heap[c];
    }
    heap[i] = last;
    return top;
}

static void watch(int op, int fd, unsigned events) {
    epoll_ctl(poller, op, fd, &(struct epoll_event){.events = events, .data.fd = fd});
}

static void drop(int fd) {
#ifdef TLS
    SSL_free(conns[fd].tls);
#endif
    free(conns[fd].in);
    free(conns[fd].out);
    conns[fd] = (Conn){.epoch = conns[fd].epoch + 1};
    close(fd);
}

static void put_raw(int fd, const char *data, size_t len) {
    Conn *c = &conns[fd];
    ssize_t taken = c->out_len ? 0 : send(fd, data, len, MSG_NOSIGNAL);
    if (taken < 0) taken = 0; /* a dead peer is noticed by the next read */
    if ((size_t)taken == len) return;
    c->out = realloc(c->out, c->out_len + len - taken);
    memcpy(c->out + c->out_len, data + taken, len - taken);
    c->out_len += len - taken;
    watch(EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLOUT);
}

#ifdef TLS
/* TLS runs over memory buffers, so that requests keep the kernel's stamp. */
static void put_encrypted(int fd) {
    char data[16384];
    for (int len; (len = BIO_read(SSL_get_wbio(conns[fd].tls), data, sizeof data)) > 0;) put_raw(fd, data, len);
}

static ssize_t decrypt(int fd, ssize_t got) {
    Conn *c = &conns[fd];
    if (!c->tls) {
        SSL_set_accept_state(c->tls = SSL_new(tls_context));
        SSL_set_bio(c->tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    }
    BIO_write(SSL_get_rbio(c->tls), c->in + c->in_len, got);
    c->in = realloc(c->in, c->in_cap = c->in_len + got + 32768); /* a record may have begun earlier */
    got = 0;
    for (int len; (len = SSL_read(c->tls, c->in + c->in_len + got, c->in_cap - c->in_len - got - 1)) > 0;) got += len;
    put_encrypted(fd);
    return got;
}
#endif

static void put(int fd, const char *data, size_t len) {
#ifdef TLS
    if (conns[fd].tls) return SSL_write(conns[fd].tls, data, len), put_encrypted(fd);
#endif
    put_raw(fd, data, len);
}

static void flush(int fd) {
    Conn *c = &conns[fd];
    ssize_t taken = send(fd, c->out, c->out_len, MSG_NOSIGNAL);
    if (taken <= 0) return;
    memmove(c->out, c->out + taken, c->out_len -= taken);
    if (!c->out_len) watch(EPOLL_CTL_MOD, fd, EPOLLIN);
}

/* The text after `"key":` in a JSON body, or NULL. */
static const char *field(const char *body, size_t len, const char *quoted_key) {
    const char *at = memmem(body, len, quoted_key, strlen(quoted_key));
    return at ? at + strlen(quoted_key) + strspn(at + strlen(quoted_key), ": \t\r\n") : NULL;
}

static int event(char *to, const Conn *c, const char *rest) {
    char line[512];
    int len = snprintf(line, sizeof line,
        "data: {\"id\":\"cmpl-%016lld\",\"object\":\"%s\",\"created\":1700000000,"
        "\"model\":\"metronome\",%s}\n\n",
        (long long)c->id, c->chat ? "chat.completion.chunk" : "text_completion", rest);
    return sprintf(to, "%x\r\n%s\r\n", len, line);
}

static void reply(int fd, const char *status, const char *json) {
    char text[512];
    put(fd, text, sprintf(text, "HTTP/1.1 %s\r\ncontent-type: application/json\r\n"
                                "content-length: %zu\r\n\r\n%s", status, strlen(json), json));
}

static void consume(Conn *c) {
    memmove(c->in, c->in + c->request_len, (c->in_len -= c->request_len) + 1);
    c->busy = 0;
}

static void begin(int fd) {
    Conn *c = &conns[fd];
    char *end;
    while (!c->busy && c->in_len && (end = strstr(c->in, "\r\n\r\n"))) {
        *end = 0;
        const char *length = strcasestr(c->in, "\ncontent-length:");
        size_t body_len = length ? strtoul(length + 16, NULL, 10) : 0;
        c->chat = strstr(c->in, "/chat/completions") != NULL;
        int completion = !strncmp(c->in, "POST ", 5) && strstr(c->in, "/completions");
        int models = strstr(c->in, "/models") != NULL, health = strstr(c->in, "/health") != NULL;
        *end = '\r';
        c->body_at = end + 4 - c->in;
        c->request_len = c->body_at + body_len;
        if (body_len > MAX_REQUEST || c->in_len < c->request_len) return;

        const char *body = c->in + c->body_at, *stream = field(body, body_len, "\"stream\"");
        if (!completion || !stream || *stream != 't') {
            if (models) reply(fd, "200 OK", "{\"object\":\"list\",\"data\":[{\"id\":\"metronome\",\"object\":\"model\"}]}");
            else if (health) reply(fd, "200 OK", "{}");
            else if (completion) reply(fd, "400 Bad Request", "{\"error\":{\"message\":\"streaming only\"}}");
            else reply(fd, "404 Not Found", "{\"error\":{\"message\":\"no such route\"}}");
            consume(c);
            continue;
        }
        const char *limit = field(body, body_len, "\"max_completion_tokens\"");
        if (!limit || atoi(limit) < 1) limit = field(body, body_len, "\"max_tokens\"");
        const char *usage = field(body, body_len, "\"include_usage\"");
        c->tokens = limit && atoi(limit) > 0 ? atoi(limit) : 16;
        c->usage = usage && *usage == 't';
        c->busy = 1, c->sent = 0, c->id = requests++;
        c->fault = drand48() < fault_share ? 1 + lrand48() % STALL : SOUND;
        if (c->fault && log_file)
            fprintf(log_file, "{\"id\":%lld,\"fault\":\"%s\"}\n", (long long)c->id, FAULTS[c->fault]);
        if (c->fault == HTTP_500 || c->fault == HTTP_429) {
            reply(fd, c->fault == HTTP_500 ? "500 Error" : "429 Too Many Requests", "{\"error\":\"injected\"}");
            consume(c);
            continue;
        }
        static const char head[] = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
                                   "transfer-encoding: chunked\r\n\r\n";
        put(fd, head, sizeof head - 1);
        schedule(fd, c->arrived_ns + ttft_ns);
    }
}

static void record(const Conn *c, int64_t last_ns) {
    fprintf(log_file, "{\"id\":%lld,\"arrived_ns\":%lld,\"first_ns\":%lld,\"last_ns\":%lld,\"tokens\":%d",
            (long long)c->id, (long long)c->arrived_ns, (long long)c->first_ns, (long long)last_ns, c->tokens);
    if (log_bodies) {
        fputs(",\"body\":", log_file);
        for (size_t i = c->body_at; i < c->request_len; i++)
            fputc(c->in[i] == '\n' || c->in[i] == '\r' ? ' ' : c->in[i], log_file);
    }
    fputs("}\n", log_file);
}

static void break_off(int fd) {
    Conn *c = &conns[fd];
    char text[1024];
    if (c->fault == STALL) return;
    if (c->fault == RESET) return setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)), drop(fd);
    int len = c->fault == ERROR_EVENT ? event(text, c, "\"error\":\"injected\"") : 0;
    if (len) len += sprintf(text + len, "e\r\ndata: [DONE]\n\n\r\n");
    put(fd, text, len + sprintf(text + len, "0\r\n\r\n"));
    consume(c);
    begin(fd);
}

static void beat(Beat b) {
    Conn *c = &conns[b.fd];
    if (c->epoch != b.epoch) return;
    char text[1536], rest[256];
    if (c->fault && c->sent == c->tokens / 2) return break_off(b.fd);
    int last = ++c->sent == c->tokens;
    sprintf(rest, "\"choices\":[{\"index\":0,%s,\"logprobs\":null,\"finish_reason\":%s}]",
            c->chat ? "\"delta\":{\"content\":\" the\"}" : "\"text\":\" the\"", last ? "\"length\"" : "null");
    int len = event(text, c, rest);
    if (last && c->usage) {
        sprintf(rest, "\"choices\":[],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d}",
                prompt_tokens, c->tokens, prompt_tokens + c->tokens);
        len += event(text + len, c, rest);
    }
    if (last) len += sprintf(text + len, "e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n");
    int64_t written = now();
    put(b.fd, text, len);
    if (c->sent == 1) c->first_ns = written;
    if (!last) return schedule(b.fd, b.due + itl_ns);
    if (log_file) record(c, written);
    consume(c);
    begin(b.fd);
}

static void receive(int fd) {
    Conn *c = &conns[fd];
    if (c->in_cap - c->in_len < 8192) c->in = realloc(c->in, c->in_cap = c->in_cap * 2 + 16384);
    union { struct cmsghdr header; char bytes[64]; } control;
    struct iovec space = {c->in + c->in_len, c->in_cap - c->in_len - 1};
    struct msghdr message = {.msg_iov = &space, .msg_iovlen = 1,
                             .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t got = recvmsg(fd, &message, 0);
    if (got < 0 && errno == EAGAIN) return;
    if (got <= 0 || c->in_len > MAX_REQUEST) return drop(fd);
#ifdef TLS
    if (tls_context) got = decrypt(fd, got);
#endif
    c->in[c->in_len += got] = 0;
    if (c->busy) return;
    c->arrived_ns = now(); /* less the time that the bytes waited in the kernel, which stamps by wall clock */
    if (CMSG_FIRSTHDR(&message))
        c->arrived_ns -= read_clock(CLOCK_REALTIME) - nanos(*(struct timespec *)CMSG_DATA(&control.header));
    begin(fd);
}

static void stop(int signal) { stopping = signal; }

int main(int argc, char **argv) {
    int port = 0, on = 1;
    double lifetime = 600;
    for (int i = 1; i < argc; i++) {
        const char *flag = argv[i];
        if (!strcmp(flag, "--log-bodies")) { log_bodies = 1; continue; }
        const char *value = argv[++i];
        if (!value) return fprintf(stderr, "metronome: %s needs a value\n", flag), 2;
        if (!strcmp(flag, "--port")) port = atoi(value);
        else if (!strcmp(flag, "--ttft-ms")) ttft_ns = atof(value) * 1e6;
        else if (!strcmp(flag, "--itl-ms")) itl_ns = atof(value) * 1e6;
        else if (!strcmp(flag, "--prompt-tokens")) prompt_tokens = atoi(value);
        else if (!strcmp(flag, "--seconds")) lifetime = atof(value);
        else if (!strcmp(flag, "--faults")) fault_share = atof(value);
#ifdef TLS
        else if (!strcmp(flag, "--pem")) {
            tls_context = SSL_CTX_new(TLS_server_method());
            if (SSL_CTX_use_certificate_chain_file(tls_context, value) != 1 ||
                SSL_CTX_use_PrivateKey_file(tls_context, value, SSL_FILETYPE_PEM) != 1) return perror(value), 2;
        }
#endif
        else if (!strcmp(flag, "--log")) { if (!(log_file = fopen(value, "w"))) return perror(value), 2; }
        else return fprintf(stderr, "metronome: unknown option %s\n", flag), 2;
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max < MAX_FDS ? files.rlim_max : MAX_FDS;
    setrlimit(RLIMIT_NOFILE, &files);
    prctl(PR_SET_TIMERSLACK, 1);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop}, NULL);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = stop}, NULL);

    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof address;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(listener, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, (void *)&address, size) || listen(listener, MAX_FDS)) return perror("listen"), 2;
    getsockname(listener, (void *)&address, &size);
    printf("http://127.0.0.1:%d\n", ntohs(address.sin_port));
    fflush(stdout);

    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    poller = epoll_create1(0);
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);
    watch(EPOLL_CTL_ADD, timer, EPOLLIN);
    for (int64_t end = now() + lifetime * 1e9; !stopping && now() < end;) {
        for (int n = 0; n < 16 && heap_len && heap[0].due <= now(); n++) beat(next_beat());
        int64_t due = heap_len ? heap[0].due : end;
        int behind = due <= now();
        if (!behind)
            timerfd_settime(timer, TFD_TIMER_ABSTIME,
                            &(struct itimerspec){.it_value = {due / 1000000000, due % 1000000000}}, NULL);
        struct epoll_event ready[256];
        for (int n = epoll_wait(poller, ready, 256, behind ? 0 : 200), i = 0; i < n; i++) {
            int fd = ready[i].data.fd;
            if (fd == listener) {
                while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) watch(EPOLL_CTL_ADD, fd, EPOLLIN);
            } else if (fd != timer) {
                if (ready[i].events & EPOLLOUT) flush(fd);
                if (ready[i].events & ~EPOLLOUT) receive(fd);
            }
        }
    }
    if (log_file) fclose(log_file);
    return 0;
}
