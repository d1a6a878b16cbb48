// Settles a request whose caller did not get the answer.
#ifndef SERVICES_PARAMETER_WITHDRAW_H
#define SERVICES_PARAMETER_WITHDRAW_H

#include "services/parameter/push.h"

// As the API's Withdraw.
bool withdraw_run(component *self, const writer *from, const PbWithdrawRequest *request,
                  bool *counted, status *error);

#endif
