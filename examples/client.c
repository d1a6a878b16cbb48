// Fits a line through the parameter service, and goes on from there when it is run again.
// docs/c.md says how to build it. Usage: client HOST:PORT | FOLDER
#include <stdio.h>
#include <weighpoint.h>

enum { POINTS = 8, STEPS = 200 };

// Of the mean squared error on points of y = 2x + 1.
static void find_gradient(const float line[2], float gradient[2]) {
  gradient[0] = gradient[1] = 0;
  for (int i = 0; i < POINTS; i++) {
    float x = (float)i / POINTS;
    float error = line[0] * x + line[1] - (2 * x + 1);
    gradient[0] += 2 * error * x / POINTS;
    gradient[1] += 2 * error / POINTS;
  }
}

static wp_component *open_or_create(wp_service *service, const wp_tensor *first, wp_call *call) {
  wp_component *part = wp_open(service, "line", NULL, call);
  if (part || call->code != WP_NOT_FOUND) return part;
  wp_create_options options = {
      .settings = {.optimizer = "{\"type\": \"sgd\", \"lr\": 0.2, \"momentum\": 0.8}",
                   .durability = WP_DURABILITY_COMMIT}};
  return wp_create(service, "line", first, 1, &options, call);
}

static bool train(wp_service *service, wp_call *call) {
  float line[2] = {0, 0};
  float gradient[2];
  wp_tensor line_tensor = {.name = "line", .data = line, .rank = 1, .shape = {2}};
  wp_tensor gradient_tensor = {.name = "line", .data = gradient, .rank = 1, .shape = {2}};
  wp_weights weights = {.into = {.tensors = &line_tensor, .count = 1}};
  wp_data pushed = {.tensors = &gradient_tensor, .count = 1};

  wp_component *part = open_or_create(service, &line_tensor, call);
  bool ok = part && wp_pull(part, &weights, NULL, call);
  for (int step = 0; ok && step < STEPS; step++) {
    find_gradient(line, gradient);
    ok = wp_step(part, &(wp_step_options){.gradient = &pushed, .weights = &weights}, NULL, call);
  }
  ok = ok && wp_commit(part, NULL, NULL, call);
  if (ok) printf("version %ld: y = %.2f x + %.2f\n", (long)weights.version, line[0], line[1]);
  wp_component_free(part);
  return ok;
}

int main(int count, char **words) {
  if (count != 2) {
    fprintf(stderr, "usage: client HOST:PORT | FOLDER\n");
    return 2;
  }
  wp_call call = {.timeout_seconds = 30};
  wp_service *service = wp_connect(words[1], NULL, &call);
  bool ok = service && train(service, &call) && wp_close(service, &call);
  if (!ok) fprintf(stderr, "client: %s\n", call.message);
  wp_service_free(service);
  return ok ? 0 : 1;
}
