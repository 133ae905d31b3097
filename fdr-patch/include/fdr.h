#ifndef FDR_H
#define FDR_H

#endif /* FDR_H */
