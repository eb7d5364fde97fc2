// Socket hooks for a cgroup: its sockets reach only approved endpoints.

#include "drops.h"

// An IPv4 address is in its mapped form, so that one entry also covers an IPv6
// socket that names it. Both fields are in network order.
struct endpoint {
	__u32 addr[4];
	__u16 port;
	__u16 zero;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, struct endpoint);
	__type(value, __u8);
} approved SEC(".maps");

static __always_inline int judge(struct endpoint *to)
{
	if (bpf_map_lookup_elem(&approved, to))
		return 1;
	count_drop();
	return 0; // EPERM
}

static __always_inline int judge4(struct bpf_sock_addr *ctx)
{
	struct endpoint to = {
		.addr = { 0, 0, bpf_htonl(0xffff), ctx->user_ip4 },
		.port = ctx->user_port,
	};

	return judge(&to);
}

static __always_inline int judge6(struct bpf_sock_addr *ctx)
{
	struct endpoint to = {
		.addr = { ctx->user_ip6[0], ctx->user_ip6[1], ctx->user_ip6[2], ctx->user_ip6[3] },
		.port = ctx->user_port,
	};

	return judge(&to);
}

SEC("cgroup/connect4")
int connect4(struct bpf_sock_addr *ctx) { return judge4(ctx); }

SEC("cgroup/connect6")
int connect6(struct bpf_sock_addr *ctx) { return judge6(ctx); }

SEC("cgroup/sendmsg4")
int sendmsg4(struct bpf_sock_addr *ctx) { return judge4(ctx); }

SEC("cgroup/sendmsg6")
int sendmsg6(struct bpf_sock_addr *ctx) { return judge6(ctx); }
