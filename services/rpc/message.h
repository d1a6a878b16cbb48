// Ownership of protobuf-c messages.
#ifndef SERVICES_RPC_MESSAGE_H
#define SERVICES_RPC_MESSAGE_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

// Frees a message that was received, unpacked or copied. Accepts NULL.
void rpc_free(void *message);

// The message's bytes, for free().
uint8_t *rpc_pack(const void *message, size_t *size);

// A deep copy, for rpc_free.
void *rpc_copy(const void *message);

// Whether two messages of one type have the same bytes.
bool rpc_equal(const void *a, const void *b);

// A repeated field of `count` empty messages, in one allocation for free().
void **rpc_new_list(const ProtobufCMessageDescriptor *type, size_t count);

// The address of a string or message field, or NULL if the message's type has none of that name.
void **rpc_field(const ProtobufCMessage *message, const char *name);

#endif
