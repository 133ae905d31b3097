#include <csignal>
#include <stdexcept>
#include <vector>
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

template <class T> T doubled(T value) {
  if (value > 0 && value < 100)
    return 2 * value;
  return value;
}

struct Shape {
  Shape() : sides(0) {}
  virtual ~Shape() {
    sides = -1;
  }
  int unused() const { return sides; }
  int sides;
};

static int classify(int number) {
  switch (number % 4) {
  case 0:
    return 1;
  case 1: // falls through
  case 2:
    break;
  default:
    throw std::runtime_error("three");
  }
#if 0
  return 7;
#endif
  return 0;
}

int never(int number) {
  return number + 1;
}

int main(int argc, char **argv) {
  std::vector<int> numbers;

  for (int i = 0; i < 10; i++) {
    try {
      numbers.push_back(classify(i) + LARGER(i, 4));
    } catch (const std::exception &) {
      continue;
    }
  }
  delete new Shape;
  auto last = [&] { return numbers.back(); };
  int sum = doubled(last()) + doubled(-0.5);
  // Signal 0 does nothing, so that a killed run has run the same lines.
  std::raise(argv[1][0] - '0');
}
