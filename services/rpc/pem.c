#include "services/rpc/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

// Given as the passphrase, so that OpenSSL does not ask the terminal for one.
static char no_passphrase[] = "";

static X509 *read_certificate(BIO *source) {
  return PEM_read_bio_X509(source, NULL, NULL, no_passphrase);
}

static X509 *read_first(const char *certificates) {
  BIO *source = BIO_new_mem_buf(certificates, -1);
  X509 *first = read_certificate(source);
  BIO_free(source);
  return first;
}

bool pem_check_certificates(const char *text, status *error) {
  BIO *source = BIO_new_mem_buf(text, -1);
  int count = 0;
  for (X509 *each; (each = read_certificate(source)); count++) X509_free(each);
  bool is_at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  BIO_free(source);
  if (!is_at_end)
    return status_fail(error, STATUS_INVALID, "certificate %d is malformed", count + 1);
  return count || status_fail(error, STATUS_INVALID, "it holds no certificate in PEM");
}

bool pem_check_dates(const char *certificates, status *error) {
  X509 *first = read_first(certificates);
  bool is_early = X509_cmp_current_time(X509_get0_notBefore(first)) > 0;
  bool is_late = X509_cmp_current_time(X509_get0_notAfter(first)) < 0;
  X509_free(first);
  if (!is_early && !is_late) return true;
  return status_fail(error, STATUS_INVALID, "it %s", is_late ? "has expired" : "is not valid yet");
}

bool pem_check_key(const char *key, const char *certificates, status *error) {
  BIO *source = BIO_new_mem_buf(key, -1);
  EVP_PKEY *parsed = PEM_read_bio_PrivateKey(source, NULL, NULL, no_passphrase);
  X509 *first = read_first(certificates);
  bool matches = parsed && X509_check_private_key(first, parsed) == 1;
  if (!matches) {
    status_set(error, STATUS_INVALID, "%s",
               parsed ? "it does not match the certificate"
                      : "it holds no private key in PEM, or one that needs a passphrase");
  }
  ERR_clear_error();
  X509_free(first);
  EVP_PKEY_free(parsed);
  BIO_free(source);
  return matches;
}
