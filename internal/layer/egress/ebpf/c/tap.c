// The filter on a guest's TAP. What the guest sends is the device's ingress.

#include "drops.h"

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>

// Set before loading. Addresses are in network order.
volatile const __u8 guest_mac[ETH_ALEN];
volatile const __u32 guest_ip;
volatile const __u32 range_ip;
volatile const __u32 range_mask;
volatile const __u32 dns_ip;

struct arp {
	__u16 hardware, protocol;
	__u8 hardware_size, protocol_size;
	__u16 operation;
	__u8 sender_mac[ETH_ALEN];
	__u32 sender_ip;
	__u8 target_mac[ETH_ALEN];
	__u32 target_ip;
} __attribute__((packed));

struct ipv4 {
	struct iphdr ip;
	__u16 source_port, port;
	__u32 rest; // of a UDP header
};

// The shortest frames that are admitted, ARP and empty UDP, are this long too.
struct frame {
	__u16 align;
	struct ethhdr eth;
	union {
		struct arp arp;
		struct ipv4 v4;
	};
};

#define HEAD_SIZE (ETH_HLEN + sizeof(struct arp))
#define FRAGMENT_BITS 0x3fff
#define TCP_SIZE 20
#define UDP_SIZE 8

static __always_inline int is_guest(const __u8 *mac)
{
	__u8 difference = 0;

#pragma unroll
	for (int i = 0; i < ETH_ALEN; i++)
		difference |= mac[i] ^ guest_mac[i];
	return difference == 0;
}

static __always_inline int admit_arp(const struct arp *arp)
{
	return arp->hardware == bpf_htons(1) && arp->protocol == bpf_htons(ETH_P_IP) &&
	       arp->hardware_size == ETH_ALEN && arp->protocol_size == 4 &&
	       is_guest(arp->sender_mac) && arp->sender_ip == guest_ip;
}

static __always_inline int admit_ipv4(const struct ipv4 *p, __u32 frame_size)
{
	__u32 size = bpf_ntohs(p->ip.tot_len);

	// Options could route the packet elsewhere, and a fragment hides its port.
	if (p->ip.version != 4 || p->ip.ihl != 5 || p->ip.frag_off & bpf_htons(FRAGMENT_BITS))
		return 0;
	if (p->ip.saddr != guest_ip || (p->ip.daddr & range_mask) != range_ip || ETH_HLEN + size > frame_size)
		return 0;
	if (p->ip.protocol == IPPROTO_TCP)
		return size >= sizeof(p->ip) + TCP_SIZE;
	return p->ip.protocol == IPPROTO_UDP && size >= sizeof(p->ip) + UDP_SIZE &&
	       p->ip.daddr == dns_ip && p->port == bpf_htons(53);
}

static __always_inline int admit(const struct frame *f, __u32 size)
{
	if (!is_guest(f->eth.h_source))
		return 0;
	if (f->eth.h_proto == bpf_htons(ETH_P_ARP))
		return admit_arp(&f->arp);
	return f->eth.h_proto == bpf_htons(ETH_P_IP) && admit_ipv4(&f->v4, size);
}

SEC("tc")
int filter_tc(struct __sk_buff *skb)
{
	struct frame f = {};

	// By now the kernel has moved a VLAN tag out of the frame, and the headers
	// need not be in its linear part.
	if (!skb->vlan_present && bpf_skb_load_bytes(skb, 0, &f.eth, HEAD_SIZE) == 0 && admit(&f, skb->len))
		return TC_ACT_OK;
	count_drop();
	return TC_ACT_SHOT;
}

SEC("xdp")
int filter_xdp(struct xdp_md *ctx)
{
	__u8 *data = (__u8 *)(long)ctx->data, *end = (__u8 *)(long)ctx->data_end;
	struct frame f = {};

	if (data + HEAD_SIZE <= end) {
		__builtin_memcpy(&f.eth, data, HEAD_SIZE);
		if (admit(&f, end - data))
			return XDP_PASS;
	}
	count_drop();
	return XDP_DROP;
}
