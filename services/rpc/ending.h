// A prompt exit, for a program that owns its process. After any use of TLS, gRPC would wait two
// seconds at exit for its own shutdown, lest OpenSSL be torn down under its threads.
#ifndef SERVICES_RPC_ENDING_H
#define SERVICES_RPC_ENDING_H

// Keeps OpenSSL from being torn down. It must come before any other use of OpenSSL.
void rpc_ending_prepare(void);

// Then does away with the wait. It comes last, so that no child inherits that.
void rpc_ending_hasten(void);

#endif
